//! [`Filter`] is an MQTT topic filter, with the matching rules of MQTT 5 section 4.7.

use std::str::FromStr;

use super::check_topic_text;

/// A valid topic filter, which may be a shared subscription (`$share/<group>/<filter>`).
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize)]
pub struct Filter(String);

impl FromStr for Filter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        check_topic_text(text)?;
        let filter = Filter(text.to_owned());
        let levels: Vec<_> = filter.levels().collect();
        if levels.len() > 200 {
            return Err("a filter cannot have more than 200 levels".into());
        }
        for (index, level) in levels.iter().enumerate() {
            if level.len() > 1 && level.contains(['+', '#']) {
                return Err(format!("in {text:?}, a wildcard must be a whole level, as in a/+/b or a/#"));
            }
            if *level == "#" && index + 1 < levels.len() {
                return Err(format!("in {text:?}, # must be the last level; + matches one level"));
            }
        }
        Ok(filter)
    }
}

crate::config_types::from_text!(Filter);

impl Filter {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_shared(&self) -> bool {
        self.0.starts_with("$share/")
    }

    /// Returns the filter without its `$share/<group>/` prefix.
    pub fn pattern(&self) -> &str {
        let shared = self.0.strip_prefix("$share/").and_then(|rest| rest.split_once('/'));
        shared.map_or(&self.0, |(_, pattern)| pattern)
    }

    pub(super) fn levels(&self) -> std::str::Split<'_, char> {
        self.pattern().split('/')
    }

    pub fn matches(&self, topic: &str) -> bool {
        patterns_overlap(self.pattern(), topic)
    }

    /// Returns whether any topic matches both `self` and `other`.
    pub fn overlaps(&self, other: &Filter) -> bool {
        patterns_overlap(self.pattern(), other.pattern())
    }

    /// Returns the narrowest filter that matches every topic that `self` or `other` matches.
    pub fn merge_with(&self, other: &Filter) -> Filter {
        let mut left = self.levels();
        let mut right = other.levels();
        let mut levels = Vec::new();
        while levels.last() != Some(&"#") {
            levels.push(match (left.next(), right.next()) {
                (None, None) => break,
                (Some(a), Some(b)) if a == b => a,
                (Some(a), Some(b)) if a != "#" && b != "#" => "+",
                _ => "#",
            });
        }
        Filter(levels.join("/"))
    }
}

/// Returns whether any topic matches both patterns. A topic is a pattern without wildcards.
fn patterns_overlap(left: &str, right: &str) -> bool {
    // A leading wildcard does not match the broker's own `$` topics.
    if left.starts_with('$') != right.starts_with('$') {
        return false;
    }
    let mut left = left.split('/');
    let mut right = right.split('/');
    loop {
        match (left.next(), right.next()) {
            (Some("#"), _) | (_, Some("#")) | (None, None) => return true,
            (Some(a), Some(b)) if a == b || a == "+" || b == "+" => {}
            _ => return false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_topics_as_mqtt_specifies() {
        let cases = [
            ("a/#", "a", true),
            ("a/+", "a", false),
            ("a/+", "a/", true),
            ("+/b", "é/b", true),
            ("#", "$SYS/x", false),
            ("$SYS/#", "$SYS/x", true),
            ("$share/g/a/+", "a/b", true),
            ("a/b", "a/b/c", false),
        ];
        for (text, topic, expected) in cases {
            assert_eq!(text.parse::<Filter>().unwrap().matches(topic), expected, "{text} on {topic}");
        }
    }

    #[test]
    fn rejects_malformed_filters() {
        for text in ["", "a/#/b", "a+", "a/b#", "a\0"] {
            assert!(text.parse::<Filter>().is_err(), "{text:?}");
        }
    }
}
