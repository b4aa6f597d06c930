//! [`FieldIndex`] speeds up the evaluation of many [`Path`]s on a body with many fields.

use hashbrown::HashMap;

use super::Path;
use super::segment::has_field_aliases;
use crate::message::{Field, Message, Value};

/// With at most this many paths or fields, a linear search for each path is faster than building a hash map.
const MAX_LINEAR_SEARCH_COUNT: usize = 32;

/// Evaluates paths on one message in O(paths + fields) time instead of O(paths × fields).
pub struct FieldIndex<'m, 'a> {
    message: &'m Message<'a>,
    /// The body's top-level fields, or `None` if paths use a linear search.
    by_name: Option<HashMap<&'a str, &'a Field<'a>>>,
}

impl<'m, 'a> FieldIndex<'m, 'a> {
    pub fn new(message: &'m Message<'a>, path_count: usize) -> Self {
        let fields = message.body.fields();
        let needs_index = fields.len().min(path_count) > MAX_LINEAR_SEARCH_COUNT && !has_field_aliases(message);
        FieldIndex { message, by_name: needs_index.then(|| fields.iter().map(|field| (field.0, field)).collect()) }
    }

    pub fn find_first(&self, path: &Path) -> Option<Value<'a>> {
        match self.by_name.as_ref().zip(path.body_key()) {
            Some((fields, key)) => {
                path.find_first_from(Value::Map(std::slice::from_ref(*fields.get(key)?)), self.message)
            }
            None => path.find_first(self.message),
        }
    }
}
