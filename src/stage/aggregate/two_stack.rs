//! [`TwoStackAggregator`], which combines the pane summaries of a `WindowState` into hopping windows.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize, Serializer};

use super::summary::WindowSummary;

/// The end time and the summary of a closed pane.
type CompletedPane = (i64, WindowSummary);

/// The completed panes that a key's next hopping window includes.
///
/// This is the two-stack algorithm for sliding-window aggregation: each pane costs three merges, amortized,
/// regardless of how many windows overlap.
#[derive(Default, Deserialize)]
#[serde(from = "SerializedStacks<CompletedPane, WindowSummary>")]
pub struct TwoStackAggregator {
    /// The end of the next window.
    pub end_ms: i64,
    /// Both stacks, oldest pane first. The first `older_count` panes are the older stack, in which each summary
    /// also includes all later panes of that stack.
    panes: VecDeque<CompletedPane>,
    older_count: usize,
    /// The merged summary of the newer stack.
    newer_total: Option<WindowSummary>,
}

/// The journal format of a [`TwoStackAggregator`]. It is generic so that serialization can borrow the summaries.
#[derive(Serialize, Deserialize)]
struct SerializedStacks<P, S> {
    end_ms: i64,
    /// The older stack, oldest pane last.
    older: Vec<P>,
    newer: Vec<P>,
    newer_total: Option<S>,
}

impl TwoStackAggregator {
    pub fn is_empty(&self) -> bool {
        self.panes.is_empty()
    }

    /// Appends the `summary` of the pane that ends at `end_ms`.
    pub fn push(&mut self, end_ms: i64, summary: WindowSummary) {
        match &mut self.newer_total {
            Some(total) => total.merge(&summary),
            None => self.newer_total = Some(summary.clone()),
        }
        self.panes.push_back((end_ms, summary));
    }

    /// Removes the panes that end at or before `time_ms`.
    pub fn evict_until(&mut self, time_ms: i64) {
        while self.panes.front().is_some_and(|(end_ms, _)| *end_ms <= time_ms) {
            if self.older_count == 0 {
                self.flip_stacks();
            }
            self.panes.pop_front();
            self.older_count -= 1;
        }
    }

    /// Converts the newer stack to the older stack, which must be empty.
    fn flip_stacks(&mut self) {
        self.older_count = self.panes.len();
        self.newer_total = None;
        let mut later_total: Option<&WindowSummary> = None;
        for (_, summary) in self.panes.iter_mut().rev() {
            if let Some(later_total) = later_total {
                summary.merge(later_total);
            }
            later_total = Some(summary);
        }
    }

    /// Returns the merged summary of all panes, or `None` if there are none.
    pub fn compute_total(&self) -> Option<WindowSummary> {
        if self.older_count == 0 {
            return self.newer_total.clone();
        }
        let (_, older_total) = self.panes.front()?;
        let mut total = older_total.clone();
        if let Some(newer_total) = &self.newer_total {
            total.merge(newer_total);
        }
        Some(total)
    }
}

impl Serialize for TwoStackAggregator {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let stacks = SerializedStacks {
            end_ms: self.end_ms,
            older: self.panes.range(..self.older_count).rev().collect(),
            newer: self.panes.range(self.older_count..).collect(),
            newer_total: self.newer_total.as_ref(),
        };
        stacks.serialize(serializer)
    }
}

impl From<SerializedStacks<CompletedPane, WindowSummary>> for TwoStackAggregator {
    fn from(stacks: SerializedStacks<CompletedPane, WindowSummary>) -> Self {
        let SerializedStacks { end_ms, older, newer, newer_total } = stacks;
        TwoStackAggregator {
            end_ms,
            older_count: older.len(),
            panes: older.into_iter().rev().chain(newer).collect(),
            newer_total,
        }
    }
}
