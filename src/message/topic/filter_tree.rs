//! [`FilterTree`] matches a topic against many [`Filter`]s at once.

use hashbrown::HashMap;

use super::filter::Filter;

/// A trie of labelled filters with one node per level. The cost of a lookup is independent of the number of filters
/// that do not match.
#[derive(Debug, Default)]
pub struct FilterTree {
    literal_children: HashMap<Box<str>, FilterTree>,
    /// The child for the `+` wildcard.
    wildcard_child: Option<Box<FilterTree>>,
    /// The labels of the filters that end at this node.
    terminal_labels: Vec<usize>,
    /// The labels of the filters whose next level is `#`.
    multi_level_labels: Vec<usize>,
}

impl FilterTree {
    pub fn insert(&mut self, filter: &Filter, label: usize) {
        let mut node = self;
        for level in filter.levels() {
            node = match level {
                "#" => return node.multi_level_labels.push(label),
                "+" => node.wildcard_child.get_or_insert_default(),
                _ => node.literal_children.entry(level.into()).or_default(),
            };
        }
        node.terminal_labels.push(label);
    }

    /// Replaces the contents of `labels` with the labels of the filters that match `topic`, sorted and deduplicated.
    pub fn find_matches(&self, topic: &str, labels: &mut Vec<usize>) {
        labels.clear();
        self.collect_matches(Some(topic), !topic.starts_with('$'), labels);
        labels.sort_unstable();
        labels.dedup();
    }

    /// `topic` is the remaining levels, or `None` after the last. Wildcards do not match a first level with a `$`.
    fn collect_matches(&self, topic: Option<&str>, allows_wildcards: bool, labels: &mut Vec<usize>) {
        if allows_wildcards && !self.multi_level_labels.is_empty() {
            labels.extend(&self.multi_level_labels);
        }
        let Some(topic) = topic else { return labels.extend(&self.terminal_labels) };
        if self.literal_children.is_empty() && self.wildcard_child.is_none() {
            return;
        }
        let (level, rest) = match topic.bytes().position(|byte| byte == b'/') {
            Some(end) => (&topic[..end], Some(&topic[end + 1..])),
            None => (topic, None),
        };
        if let Some(child) = self.literal_children.get(level) {
            child.collect_matches(rest, true, labels);
        }
        if allows_wildcards && let Some(child) = &self.wildcard_child {
            child.collect_matches(rest, true, labels);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tree_and_merged_filters_agree_with_matches() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut generate_topic = |levels: &[&str]| {
            (0..random.usize(1..4)).map(|_| levels[random.usize(..levels.len())]).collect::<Vec<_>>().join("/")
        };
        for _ in 0..2000 {
            let filters: Vec<Filter> =
                (0..4).filter_map(|_| generate_topic(&["a", "$b", "", "+", "#"]).parse().ok()).collect();
            let topic = generate_topic(&["a", "$b", "c"]);
            let mut tree = FilterTree::default();
            for (label, filter) in filters.iter().enumerate() {
                tree.insert(filter, label);
            }
            let mut found = Vec::new();
            tree.find_matches(&topic, &mut found);
            assert_eq!(found, (0..filters.len()).filter(|&i| filters[i].matches(&topic)).collect::<Vec<_>>());
            if let [a, b, ..] = &filters[..] {
                assert!(a.overlaps(b) || !(a.matches(&topic) && b.matches(&topic)));
                assert!(!a.overlaps(b) || a.merge_with(b).matches(&topic) || !(a.matches(&topic) || b.matches(&topic)));
            }
        }
    }
}
