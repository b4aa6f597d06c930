//! Validates topic names, and recognizes the message classes of the `ecv1` namespace. [`Filter`] and [`FilterTree`]
//! match topics against subscriptions.

mod filter;
mod filter_tree;

pub use filter::Filter;
pub use filter_tree::FilterTree;

const CLASSES: [&str; 8] = ["state", "cfg", "metric", "log", "data", "evt", "cmd", "app"];
const RESERVED_CLASSES: [&str; 4] = ["state", "cfg", "metric", "log"];

/// Returns whether `level` is the name of an `ecv1` message class.
pub fn is_class(level: &str) -> bool {
    CLASSES.contains(&level)
}

/// Returns the class of `topic` if it is reserved for a component's own status messages. `includes_root` means that
/// topics have a site level before the device.
pub fn find_reserved_class(topic: &str, includes_root: bool) -> Option<&str> {
    let levels = topic.strip_prefix("ecv1/")?.split('/');
    let class = levels.skip(2 + usize::from(includes_root)).take(2).find(|level| is_class(level))?;
    RESERVED_CLASSES.contains(&class).then_some(class)
}

/// Rejects a topic that would make an MQTT broker close the connection if it were published to.
pub fn check_publishable(topic: &str) -> Result<(), String> {
    check_topic_text(topic)?;
    if memchr::memchr2(b'+', b'#', topic.as_bytes()).is_some() {
        return Err(format!("cannot publish to {topic:?}: + and # are wildcards, for subscribing only"));
    }
    Ok(())
}

/// Returns whether `name` has 1 to `max_length` of the characters that Kafka topic and Kinesis stream names allow.
pub fn is_plain_name(name: &str, max_length: usize) -> bool {
    (1..=max_length).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

pub fn check_kafka_name(topic: &str) -> Result<(), String> {
    if !is_plain_name(topic, 249) || matches!(topic, "." | "..") {
        return Err(format!("the Kafka topic {topic:?} must be 1 to 249 letters, digits, _ . or -"));
    }
    Ok(())
}

/// Checks the length and the characters of an MQTT topic or filter.
fn check_topic_text(topic: &str) -> Result<(), String> {
    let is_noncharacter = |c: char| matches!(c as u32, 0xFDD0..=0xFDEF) || c as u32 & 0xFFFE == 0xFFFE;
    match topic.len() {
        0 => Err("a topic cannot be empty".into()),
        65_536.. => Err("a topic cannot be longer than 65,535 bytes".into()),
        // The fast path for printable ASCII. Unlike `all`, `fold` has no early exit, so the compiler can vectorize it.
        _ if topic.bytes().fold(true, |is_printable, byte| is_printable & (b' '..=b'~').contains(&byte)) => Ok(()),
        _ if topic.contains(|c: char| c.is_control() || is_noncharacter(c)) => {
            Err(format!("topic {topic:?} contains a control character"))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_reserved_classes_with_and_without_an_instance() {
        assert_eq!(find_reserved_class("ecv1/gw/c/state", false), Some("state"));
        assert_eq!(find_reserved_class("ecv1/gw/c/i/metric/x", false), Some("metric"));
        assert_eq!(find_reserved_class("ecv1/gw/c/data/state", false), None);
        assert_eq!(find_reserved_class("ecv1/site/gw/c/i/log/x", true), Some("log"));
        assert_eq!(find_reserved_class("plant/gw/c/state", false), None);
    }
}
