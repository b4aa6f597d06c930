//! [`Topic`] is a parsed Sparkplug B topic: `spBv1.0/{group}/{type}/{node}[/{device}]`.

pub const NAMESPACE: &str = "spBv1.0";

/// The message type, without the `N` or `D` prefix that distinguishes a node from a device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MessageKind {
    Birth,
    Data,
    Death,
}

#[derive(Clone, Copy)]
pub struct Topic<'a> {
    pub group: &'a str,
    pub kind: MessageKind,
    pub node: &'a str,
    /// The device's name, or empty for a message from the node itself.
    pub device: &'a str,
}

impl<'a> Topic<'a> {
    /// Parses `text`. Returns `None` for the topics that host applications publish: `NCMD`, `DCMD` and `STATE`.
    pub fn parse(text: &'a str) -> Result<Option<Self>, String> {
        let mut levels = text.split('/');
        let [namespace, group, kind, node, device, extra_level] = std::array::from_fn(|_| levels.next());
        let [group, node] = [group, node].map(Option::unwrap_or_default);
        let kind = match (kind.filter(|_| namespace == Some(NAMESPACE) && extra_level.is_none()), device) {
            (Some("NCMD" | "DCMD"), _) => return Ok(None),
            (Some(_), _) if group == "STATE" => return Ok(None),
            (Some("NBIRTH"), None) | (Some("DBIRTH"), Some(_)) => Some(MessageKind::Birth),
            (Some("NDATA"), None) | (Some("DDATA"), Some(_)) => Some(MessageKind::Data),
            (Some("NDEATH"), None) | (Some("DDEATH"), Some(_)) => Some(MessageKind::Death),
            _ => None,
        };
        let kind = kind.filter(|_| !group.is_empty() && !node.is_empty() && device != Some(""));
        let kind = kind.ok_or("not a Sparkplug B topic; expected spBv1.0/{group}/{type}/{node}[/{device}]")?;
        Ok(Some(Topic { group, kind, node, device: device.unwrap_or_default() }))
    }

    /// Returns the `NDATA` or `DDATA` topic of this node or device.
    pub fn to_data_topic(&self) -> String {
        match *self {
            Topic { group, node, device: "", .. } => format!("{NAMESPACE}/{group}/NDATA/{node}"),
            Topic { group, node, device, .. } => format!("{NAMESPACE}/{group}/DDATA/{node}/{device}"),
        }
    }
}
