//! Merges overlapping topic filters, for subscribers that cannot use subscription identifiers.

use crate::message::topic::Filter;

/// Returns disjoint filters that match at least the topics that `filters` match.
///
/// A broker may send one copy of a message for each matching subscription, so disjoint filters prevent duplicates.
pub fn merge_overlapping_filters<'a>(filters: impl IntoIterator<Item = &'a Filter>) -> Vec<Filter> {
    let mut disjoint_filters: Vec<Filter> = Vec::new();
    for filter in filters {
        let mut merged = filter.clone();
        // Each merge widens the filter, so it may then overlap filters that it did not overlap before.
        while let Some(index) = disjoint_filters.iter().position(|other| other.overlaps(&merged)) {
            merged = merged.merge_with(&disjoint_filters.remove(index));
        }
        disjoint_filters.push(merged);
    }
    disjoint_filters
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merges_repeatedly_until_the_filters_are_disjoint() {
        let filters = ["x/y", "b/c", "a/+", "+/b", "long/er/topic"].map(|text| text.parse().unwrap());
        let merged = merge_overlapping_filters(&filters);
        assert_eq!(merged.iter().map(Filter::as_str).collect::<Vec<_>>(), ["+/+", "long/er/topic"]);
    }
}
