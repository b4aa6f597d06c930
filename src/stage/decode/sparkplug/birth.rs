//! [`BirthCertificate`] supplies the metric names and data types that data messages may omit.

use std::collections::{BTreeMap, HashMap};

use hashbrown::DefaultHashBuilder;
use serde::{Deserialize, Serialize};

use crate::codec::sparkplug::{MAX_NAME_BYTES, Metric, SparkplugError, UNKNOWN_ALIAS};
use crate::message::{Arena, MAX_DEPTH};

/// The metrics that a node or device declared in its birth. Stored in the journal with postcard.
#[derive(Default, Serialize, Deserialize)]
pub struct BirthCertificate {
    /// The data type of each metric.
    by_name: BTreeMap<Box<str>, u32>,
    /// The name and data type of each metric that has an alias.
    by_alias: HashMap<u64, (Box<str>, u32), DefaultHashBuilder>,
}

/// A metric that has a value: a top-level metric that is not a template, or a member of a template.
pub struct LeafMetric<'a, 'm> {
    pub metric: &'m Metric<'a>,
    /// The full name, which is `template/member` for a template's member.
    pub name: &'a str,
    pub datatype: u32,
    /// The metric's timestamp or, if it has none, the timestamp of its template.
    pub timestamp_ms: Option<i64>,
}

/// The template that contains a metric. A top-level metric has the default, with `depth` 0.
#[derive(Clone, Copy, Default)]
struct ParentTemplate<'a> {
    name: &'a str,
    timestamp_ms: Option<i64>,
    depth: usize,
}

impl BirthCertificate {
    /// Collects the declarations in a birth's `metrics`. An invalid metric is skipped here, and is reported when its
    /// value is decoded.
    pub fn from_metrics(arena: &Arena, metrics: &[Metric]) -> Self {
        let empty = BirthCertificate::default();
        let mut birth = BirthCertificate::default();
        for metric in metrics {
            _ = empty.visit_leaves(arena, metric, &mut |LeafMetric { metric, name, datatype, .. }| {
                birth.by_name.insert(name.into(), datatype);
                if let Some(alias) = metric.alias {
                    birth.by_alias.insert(alias, (name.into(), datatype));
                }
                Ok(())
            });
            // A template is not a leaf, but a data message may also refer to it by alias.
            if let Some(alias) = metric.alias
                && !metric.name.is_empty()
            {
                birth.by_alias.entry(alias).or_insert_with(|| (metric.name.into(), metric.datatype));
            }
        }
        birth
    }

    /// Returns the amount that counts towards `maxKeys`: one per metric, plus one for the birth itself.
    pub fn size(&self) -> usize {
        1 + self.by_name.len().max(self.by_alias.len())
    }

    pub fn metric_names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(|name| &**name)
    }

    /// Calls `visit` with `metric` or, if it is a template, with each of its members. An omitted name or data type is
    /// taken from this birth.
    #[inline]
    pub fn visit_leaves<'a>(
        &'a self,
        arena: &'a Arena,
        metric: &Metric<'a>,
        visit: &mut impl FnMut(LeafMetric<'a, '_>) -> Result<(), SparkplugError>,
    ) -> Result<(), SparkplugError> {
        self.visit_leaves_under(arena, metric, ParentTemplate::default(), visit)
    }

    fn visit_leaves_under<'a>(
        &'a self,
        arena: &'a Arena,
        metric: &Metric<'a>,
        parent: ParentTemplate,
        visit: &mut impl FnMut(LeafMetric<'a, '_>) -> Result<(), SparkplugError>,
    ) -> Result<(), SparkplugError> {
        let (name, alias_datatype) = match (metric.name, metric.alias) {
            ("", None) => return Err("the metric has neither a name nor an alias"),
            ("", Some(alias)) => {
                let (name, datatype) = self.by_alias.get(&alias).ok_or(UNKNOWN_ALIAS)?;
                (&**name, Some(datatype))
            }
            (name, _) if parent.depth == 0 => (name, None),
            (name, _) => (bumpalo::format!(in arena, "{}/{}", parent.name, name).into_bump_str(), None),
        };
        if parent.depth > MAX_DEPTH || name.len() > MAX_NAME_BYTES {
            return Err(
                "templates are nested too deeply; the maximum is 64 levels and 1,024 bytes for a member's name",
            );
        }
        let timestamp_ms = metric.timestamp_ms.or(parent.timestamp_ms);
        let Some(members) = metric.parse_members() else {
            let datatype = match metric.datatype {
                0 => alias_datatype.or_else(|| self.by_name.get(name)).copied().unwrap_or_default(),
                datatype => datatype,
            };
            return visit(LeafMetric { metric, name, datatype, timestamp_ms });
        };
        let parent = ParentTemplate { name, timestamp_ms, depth: parent.depth + 1 };
        members?.iter().try_for_each(|member| self.visit_leaves_under(arena, member, parent, visit))
    }
}
