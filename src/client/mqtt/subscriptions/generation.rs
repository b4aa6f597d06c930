//! [`FilterGeneration`], one version of the filter set that `Subscriptions` manages.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::client::mqtt::merge_overlapping_filters;
use crate::message::topic::{Filter, FilterTree};

/// A list of filters with consecutive subscription identifiers.
///
/// Stored in the journal, so the field order is part of its format.
#[derive(Default, Serialize, Deserialize)]
pub struct FilterGeneration {
    /// The subscription identifier of `filters[0]`.
    first_id: usize,
    filters: Vec<Filter>,
    /// The indexes of the filters that the broker rejected. It sends no copies for them.
    rejected_indexes: Vec<usize>,
    /// The indexes of the filters that a reload removed.
    removed_indexes: Vec<usize>,
    /// The filters that were subscribed before a reload. The broker's session may still contain them.
    replaced_filters: BTreeSet<Filter>,
    /// Maps a topic to the indexes of the matching filters. `None` if no filters overlap.
    #[serde(skip)]
    overlap_tree: Option<FilterTree>,
}

/// A filter as it is sent to the broker.
pub struct BrokerSubscription {
    pub filter: Filter,
    pub identifier: Option<usize>,
}

impl FilterGeneration {
    pub fn new(first_id: usize, filters: Vec<Filter>) -> Self {
        FilterGeneration { first_id, filters, ..FilterGeneration::default() }
    }

    /// Returns the first subscription identifier after those of this generation.
    pub fn end_id(&self) -> usize {
        self.first_id + self.filters.len()
    }

    #[inline]
    pub fn contains_id(&self, id: usize) -> bool {
        (self.first_id..self.end_id()).contains(&id)
    }

    /// Returns the filter that has the subscription identifier `id`, which must belong to this generation.
    pub fn get_filter(&self, id: usize) -> &Filter {
        &self.filters[id - self.first_id]
    }

    /// Returns the filters that no reload has removed.
    pub fn iter_active_filters(&self) -> impl Iterator<Item = &Filter> {
        self.enumerate_active_filters().map(|(_, filter)| filter)
    }

    fn enumerate_active_filters(&self) -> impl Iterator<Item = (usize, &Filter)> {
        self.filters.iter().enumerate().filter(|(index, _)| !self.removed_indexes.contains(index))
    }

    /// Returns the subscriptions to request. Without support for identifiers, overlapping filters are merged.
    pub fn list_subscriptions(&self, supports_ids: bool) -> Vec<BrokerSubscription> {
        if !supports_ids {
            let filters = merge_overlapping_filters(self.iter_active_filters());
            return filters.into_iter().map(|filter| BrokerSubscription { filter, identifier: None }).collect();
        }
        self.enumerate_active_filters()
            .map(|(index, filter)| BrokerSubscription {
                filter: filter.clone(),
                identifier: Some(self.first_id + index),
            })
            .collect()
    }

    /// Returns every filter that this generation may have added to the broker's session.
    pub fn list_possible_filters(&self) -> Vec<Filter> {
        let mut filters = merge_overlapping_filters(self.iter_active_filters());
        filters.extend(self.filters.iter().chain(&self.replaced_filters).cloned());
        filters
    }

    /// Appends the `requested` filters that are not active, and removes the active ones that are neither requested
    /// nor overlap a requested one. Returns true if anything changed.
    pub fn update_filters(&mut self, requested: &[Filter]) -> bool {
        let is_needed = |filter: &Filter| {
            requested
                .iter()
                .any(|other| other == filter || (!filter.is_shared() && !other.is_shared() && other.overlaps(filter)))
        };
        let removed_indexes: Vec<_> =
            self.enumerate_active_filters().filter(|(_, filter)| !is_needed(filter)).map(|(index, _)| index).collect();
        let active_filters: BTreeSet<_> = self.iter_active_filters().cloned().collect();
        let added_filters: Vec<_> =
            requested.iter().filter(|filter| !active_filters.contains(filter)).cloned().collect();
        if removed_indexes.is_empty() && added_filters.is_empty() {
            return false;
        }
        self.replaced_filters.extend(merge_overlapping_filters(self.iter_active_filters()));
        self.replaced_filters.extend(active_filters);
        self.removed_indexes.extend(removed_indexes);
        self.filters.extend(added_filters);
        self.build_overlap_tree();
        true
    }

    /// Records whether the broker rejected `filter`. Returns true if that differs from the previous response.
    pub fn set_rejected(&mut self, filter: &Filter, is_rejected: bool) -> bool {
        let Some(index) = self.filters.iter().rposition(|other| other == filter) else { return false };
        if self.rejected_indexes.contains(&index) == is_rejected {
            return false;
        }
        if is_rejected {
            self.rejected_indexes.push(index);
        } else {
            self.rejected_indexes.retain(|other| *other != index);
        }
        true
    }

    /// Rebuilds the index for [`Self::is_first_match`]. Call it after construction and deserialization.
    pub fn build_overlap_tree(&mut self) {
        let merged_count = merge_overlapping_filters(self.iter_active_filters()).len();
        if merged_count == self.iter_active_filters().count() {
            self.overlap_tree = None;
            return;
        }
        let mut tree = FilterTree::default();
        for (index, filter) in self.enumerate_active_filters() {
            // The broker may send a shared subscription's copy to another client, so it cannot be the first match.
            if !filter.is_shared() {
                tree.insert(filter, index);
            }
        }
        self.overlap_tree = Some(tree);
    }

    /// Returns true if `id` identifies the first granted filter that matches `topic`. Overwrites `match_buffer`.
    #[inline]
    pub fn is_first_match(&self, id: usize, topic: &str, match_buffer: &mut Vec<usize>) -> bool {
        let Some(tree) = &self.overlap_tree else { return true };
        tree.find_matches(topic, match_buffer);
        let first_index = match_buffer.iter().find(|index| !self.rejected_indexes.contains(index));
        first_index.is_none_or(|index| self.first_id + index == id)
    }
}
