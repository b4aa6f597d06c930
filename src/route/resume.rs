//! [`ResumePoint`]: where a dead-lettered message re-enters its route when it is resubmitted.

use std::ops::Range;

use base64::Engine;
use serde::{Deserialize, Serialize};

use super::spec::RouteSpec;
use crate::codec;
use crate::message::{Arena, BASE64, Delivery, Format, Message, decode_base64};
use crate::stage::Resubmission;

/// Stored as JSON in the route's dead-letter file, so the serialized names must not change.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ResumePoint {
    /// The input had no effect before it failed, so the whole route processes it again.
    Start,
    /// Processing the input again would repeat an effect, so the message continues from where it failed.
    Midway(StageResumePoint),
}

/// The stage or output at which a message failed, and the message's content at that point.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StageResumePoint {
    /// The stage's name, or the output's target.
    #[serde(rename = "before")]
    name: String,
    /// The stage's path, or the output's index.
    #[serde(rename = "place")]
    position: String,
    format: Format,
    ts_ms: i64,
    payload_base64: String,
}

/// The point of a route at which a message failed.
#[derive(Clone, Copy)]
pub(super) enum FailurePoint {
    /// The payload could not be decoded.
    Start,
    /// An index into [`RouteSpec::stages`].
    Stage(usize),
    /// An index into [`RouteSpec::outputs`].
    Output(usize),
    /// The delivery exceeded its budget, after part of its output was sent.
    Budget,
}

impl ResumePoint {
    /// Returns `None` if `message` cannot be resubmitted. `is_original_delivery` tells whether the
    /// route's input came directly from a source.
    pub(super) fn new(
        route: &RouteSpec,
        failure_point: FailurePoint,
        message: &Message,
        is_original_delivery: bool,
    ) -> Option<Self> {
        let has_payload = !message.delivery.payload.is_empty();
        let (stage_index, name, position) = match failure_point {
            FailurePoint::Start => return has_payload.then_some(ResumePoint::Start),
            FailurePoint::Budget => return None,
            FailurePoint::Stage(index) => {
                let stage = &route.stages[index];
                match stage.resubmission {
                    Resubmission::Unsupported => return None,
                    Resubmission::VerbatimOnly if !message.is_verbatim => return None,
                    _ => (index, stage.name.into(), stage.path.clone()),
                }
            }
            FailurePoint::Output(index) => (usize::MAX, route.outputs[index].target.to_string(), index.to_string()),
        };
        let had_no_effect = route.find_first_effectful_stage().is_none_or(|effectful_index| {
            stage_index < effectful_index || (stage_index == effectful_index && message.is_verbatim)
        });
        if is_original_delivery && had_no_effect && has_payload {
            return Some(ResumePoint::Start);
        }
        let mut payload = Vec::new();
        let format = codec::encode(message, &mut payload);
        let payload_base64 = BASE64.encode(payload);
        Some(ResumePoint::Midway(StageResumePoint { name, position, format, ts_ms: message.ts_ms, payload_base64 }))
    }
}

impl StageResumePoint {
    pub(super) fn decode_message<'a>(&self, arena: &'a Arena, delivery: &Delivery<'a>) -> Option<Message<'a>> {
        let payload = decode_base64(&self.payload_base64, arena).ok()?;
        let message = codec::decode_as(self.format, arena, arena.alloc(Delivery { payload, ..*delivery })).ok()?;
        Some(Message { ts_ms: self.ts_ms, ..message })
    }

    /// Returns the indexes of the stages that the message has yet to pass, and the index of the output
    /// after them. Returns `None` if `route` no longer has the stage or output at which it failed.
    pub(super) fn find_remaining_stages(&self, route: &RouteSpec) -> Option<(Range<usize>, usize)> {
        let Some(start) = self.find_stage(route) else {
            let output_index: usize = self.position.parse().ok()?;
            let is_same_target = route.outputs.get(output_index)?.target.to_string() == self.name;
            return is_same_target.then_some((0..0, output_index));
        };
        // The innermost side pipeline that contains the stage determines where the message ends.
        for (index, stage) in route.stages[..start].iter().enumerate().rev() {
            let end = index + 1 + stage.side_pipeline.stage_count;
            if start < end {
                return Some((start..end, stage.side_pipeline.output_index));
            }
        }
        Some((start..route.stages.len(), route.main_output))
    }

    /// Returns the index of the stage that failed. If only one stage has its name, the path is not
    /// compared, because the user may have fixed the failure by inserting a stage before it.
    fn find_stage(&self, route: &RouteSpec) -> Option<usize> {
        let candidates: Vec<_> =
            (0..route.stages.len()).filter(|&index| route.stages[index].name == self.name).collect();
        match candidates[..] {
            [index] => Some(index),
            _ => candidates.into_iter().find(|&index| route.stages[index].path == self.position),
        }
    }
}
