//! Sets and removes the values at a [`Path`]. Values are immutable, so each container on the path is copied.

use super::segment::PathSegment;
use super::{Path, PathRoot};
use crate::message::{Arena, Message, Value};

impl Path {
    /// Checks that the path is valid for [`Self::remove_values`]: it must be below `body` or `tags`.
    pub fn into_removable(self) -> Result<Self, String> {
        let is_writable = matches!(self.root, PathRoot::Body | PathRoot::Tags) && !self.segments.is_empty();
        if is_writable { Ok(self) } else { Err(format!("\"{self}\" cannot be changed; name a key under body or tags")) }
    }

    /// Checks that the path is valid for [`Self::set_value`]: it must be removable and contain no `[]` or `*`.
    pub fn into_assignable(self) -> Result<Self, String> {
        if self.has_wildcard() {
            return Err(format!(
                "\"{self}\" selects several values; replace [] by an index such as [0], and * by a key"
            ));
        }
        self.into_removable()
    }

    /// Sets the path to `value` in `message`, and creates any missing parent objects.
    pub fn set_value<'a>(&'a self, value: Value<'a>, message: &mut Message<'a>) -> Result<(), String> {
        let arena = message.arena;
        let root = self.root_mut(message);
        let format_error =
            || format!("cannot set \"{self}\": its parent is not an object, or an array index is out of range");
        *root = copy_with_value(&self.segments, *root, value, arena).ok_or_else(format_error)?;
        Ok(())
    }

    /// Removes every value at the path from `message`.
    pub fn remove_values(&self, message: &mut Message) {
        let arena = message.arena;
        let root = self.root_mut(message);
        *root = copy_without_path(&self.segments, *root, arena);
    }

    /// Returns the body or the tags for modification, and marks `message` as modified.
    fn root_mut<'m, 'a>(&self, message: &'m mut Message<'a>) -> &'m mut Value<'a> {
        message.is_verbatim = false;
        if self.root == PathRoot::Tags { &mut message.envelope.tags } else { &mut message.body }
    }
}

/// Returns a copy of `old` with `new` at `segments`, or `None` if a parent has the wrong type or length.
fn copy_with_value<'a>(
    segments: &'a [PathSegment],
    old: Value<'a>,
    new: Value<'a>,
    arena: &'a Arena,
) -> Option<Value<'a>> {
    match (segments, old) {
        ([], _) => Some(new),
        ([PathSegment::Index(index), rest @ ..], Value::List(items)) => {
            let items = arena.alloc_slice_copy(items);
            items[*index] = copy_with_value(rest, *items.get(*index)?, new, arena)?;
            Some(Value::List(items))
        }
        ([segment, rest @ ..], Value::Map(_) | Value::Null) => {
            let key = segment.resolve_key(old)?;
            Some(old.with_fields(arena, [(key, copy_with_value(rest, old.get(key).unwrap_or_default(), new, arena)?)]))
        }
        _ => None,
    }
}

/// Returns a copy of `old` without the values at `segments`.
fn copy_without_path<'a>(segments: &[PathSegment], old: Value<'a>, arena: &'a Arena) -> Value<'a> {
    let Some((segment, rest)) = segments.split_first() else { return old };
    let prune_child = |is_on_path: bool, child| {
        if is_on_path { (!rest.is_empty()).then(|| copy_without_path(rest, child, arena)) } else { Some(child) }
    };
    match (old, segment.resolve_key(old)) {
        (Value::Map(fields), key) => {
            let is_on_path = |name| *segment == PathSegment::AnyKey || key == Some(name);
            Value::from_fields(
                arena,
                fields.iter().filter_map(|&(name, child)| Some((name, prune_child(is_on_path(name), child)?))),
            )
        }
        (Value::List(items), None) => {
            let is_on_path = |index| *segment == PathSegment::Spread || *segment == PathSegment::Index(index);
            Value::from_items(
                arena,
                items.iter().enumerate().filter_map(|(index, &item)| prune_child(is_on_path(index), item)),
            )
        }
        _ => old,
    }
}
