//! The operations of a [`Path`] on the containers that it passes through, rather than on the values at its end.

use super::segment::PathSegment;
use super::{Path, PathRoot};
use crate::message::{Arena, Message, Value, reset_arena};

/// One step from a container to a child.
#[derive(Clone, Copy)]
enum ParentLink<'a> {
    /// The child is the value of a key in this object.
    Field(Value<'a>, &'a str),
    /// The child is at an index in this array.
    Index(Value<'a>, usize),
    /// `*` selected the child by this key.
    SelectedKey(&'a str),
    /// `[]` selected the child.
    SelectedElement,
}

impl Path {
    /// Returns the value at the longest prefix of the path that matches. A wildcard selects its first child.
    pub fn find_deepest_value<'a>(&self, message: &Message<'a>) -> Option<Value<'a>> {
        let mut value = self.resolve_root(message)?;
        for segment in &self.segments {
            let Some(child) = segment.find_first_in(value, message) else { break };
            value = child;
        }
        Some(value)
    }

    pub fn is_in_body(&self) -> bool {
        self.root == PathRoot::Body
    }

    /// Calls `visit` once for each value at this body path, with a copy of `message` in which every `[]` and `*` of
    /// the path selects only that value's ancestor. Each copy is derived as by [`Message::derive_part`].
    pub fn for_each_element_message<'a>(&'a self, message: &Message<'a>, mut visit: impl FnMut(&Message)) {
        let template = message.without_payload();
        // Each copy has a separate arena, so that memory use does not grow with the number of elements.
        let mut arena = Arena::new();
        let mut index = 0;
        visit_elements(&self.segments, message.body, message, &mut Vec::new(), &mut |links, element| {
            let body = links.iter().rfold(element, |child, link| link.wrap_child(child, &arena));
            visit(&Message { arena: &arena, ..template }.derive_part(index, body));
            reset_arena(&mut arena);
            index += 1;
        });
    }
}

/// Calls `visit` with each value that `segments` select in `value`, and the links that lead to it from the body.
fn visit_elements<'a>(
    segments: &'a [PathSegment],
    value: Value<'a>,
    message: &Message<'a>,
    links: &mut Vec<ParentLink<'a>>,
    visit: &mut impl FnMut(&[ParentLink<'a>], Value<'a>),
) {
    let Some((segment, later_segments)) = segments.split_first() else { return visit(links, value) };
    let mut visit_child = |link, child| {
        links.push(link);
        visit_elements(later_segments, child, message, links, visit);
        links.pop();
    };
    match (segment, segment.find_first_in(value, message)) {
        (_, None) => {}
        (PathSegment::Spread, _) => {
            for &child in value.items() {
                visit_child(ParentLink::SelectedElement, child);
            }
        }
        (PathSegment::AnyKey, _) => {
            for &(key, child) in value.fields() {
                visit_child(ParentLink::SelectedKey(key), child);
            }
        }
        (PathSegment::Index(index), Some(child)) => visit_child(ParentLink::Index(value, *index), child),
        (_, Some(child)) => {
            visit_child(ParentLink::Field(value, segment.resolve_key(value).unwrap_or_default()), child);
        }
    }
}

impl<'a> ParentLink<'a> {
    /// Returns the container with `child` in place of the original child, and without the siblings of a wildcard.
    fn wrap_child(self, child: Value<'a>, arena: &'a Arena) -> Value<'a> {
        match self {
            ParentLink::Field(object, key) => object.with_fields(arena, [(key, child)]),
            ParentLink::Index(array, index) => {
                let items = arena.alloc_slice_copy(array.items());
                items[index] = child;
                Value::List(items)
            }
            ParentLink::SelectedKey(key) => Value::from_fields(arena, [(key, child)]),
            ParentLink::SelectedElement => Value::from_items(arena, [child]),
        }
    }
}
