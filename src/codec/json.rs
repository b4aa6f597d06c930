//! Parses JSON into a [`Value`] that borrows from the text. `json_envelope` interprets the result as a message.

use bumpalo::collections::Vec as ArenaVec;
use jiter::{Jiter, JiterError, NumberAny, NumberInt, Peek};
use num_traits::ToPrimitive;

use super::DecodeError;
use super::budget::get_max_values;
use super::non_finite::normalize_non_finite;
use crate::message::{Arena, MAX_DEPTH, Value, decode_utf8};

const BOM: &str = "\u{feff}";

/// Removes a leading BOM, which Windows tools add, and trailing whitespace and NULs, which C firmware adds.
fn trim_padding(text: &str) -> &str {
    text.trim_prefix(BOM).trim_end_matches(['\0', ' ', '\t', '\r', '\n'])
}

/// Returns `payload` without its BOM and leading whitespace.
pub fn skip_leading_padding(payload: &[u8]) -> &[u8] {
    payload.trim_prefix(BOM.as_bytes()).trim_ascii_start()
}

/// Returns whether `payload` starts with `{` or `[`.
pub fn starts_with_container(payload: &[u8]) -> bool {
    matches!(skip_leading_padding(payload), [b'{' | b'[', ..])
}

/// Returns whether `payload` starts with `{"`. Binary data is less likely to match this by chance than a single `{`.
pub fn starts_with_object(payload: &[u8]) -> bool {
    matches!(skip_leading_padding(payload), [b'{', rest @ ..] if rest.trim_ascii_start().starts_with(b"\""))
}

/// Parses `text`, which may be nested at most `max_depth` levels deep. `nan`, `inf` and `infinity` in any case
/// become null.
pub fn parse<'a>(arena: &'a Arena, text: &'a str, max_depth: usize) -> Result<Value<'a>, DecodeError> {
    let text = trim_padding(text);
    parse_exact(arena, text, max_depth).or_else(|error| match normalize_non_finite(arena, text) {
        Some(normalized) => parse_exact(arena, normalized, max_depth),
        None => Err(error),
    })
}

/// Parses standard JSON, extended only by `NaN`, `Infinity` and `-Infinity`.
fn parse_exact<'a>(arena: &'a Arena, text: &'a str, max_depth: usize) -> Result<Value<'a>, DecodeError> {
    let mut parser = JsonParser {
        jiter: Jiter::new(text.as_bytes()).with_allow_inf_nan(),
        source: SourceText { text, arena },
        remaining_values: get_max_values(max_depth),
    };
    parser.parse_document(max_depth).map_err(|error| match error {
        ParseError::Syntax(error) => DecodeError::Json(error.description(&parser.jiter).into()),
        ParseError::TooDeep => DecodeError::TooDeep,
        ParseError::TooManyValues => DecodeError::TooManyValues,
    })
}

/// Parses the payload of an external format that is always JSON.
pub fn parse_bytes<'a>(arena: &'a Arena, payload: &'a [u8]) -> Result<Value<'a>, String> {
    parse(arena, decode_utf8(payload).ok_or("not valid JSON: the payload is not UTF-8")?, MAX_DEPTH)
        .map_err(|error| error.to_string())
}

/// The parser's internal error. The syntax error is boxed to keep the `Result` of each value small.
enum ParseError {
    Syntax(Box<JiterError>),
    TooDeep,
    TooManyValues,
}

impl From<JiterError> for ParseError {
    #[cold]
    fn from(error: JiterError) -> Self {
        ParseError::Syntax(Box::new(error))
    }
}

/// The document that is being parsed, and the arena for strings that cannot be borrowed from it.
#[derive(Clone, Copy)]
struct SourceText<'a> {
    text: &'a str,
    arena: &'a Arena,
}

impl<'a> SourceText<'a> {
    /// Extends the lifetime of `parsed`, which jiter keeps valid only until its next call. A string without escape
    /// sequences is a slice of `text` and is borrowed from it; any other is copied into the arena.
    #[inline]
    fn borrow_or_copy(self, parsed: &str) -> &'a str {
        let start = parsed.as_ptr().addr().wrapping_sub(self.text.as_ptr().addr());
        self.text.get(start..start.wrapping_add(parsed.len())).unwrap_or_else(|| self.arena.alloc_str(parsed))
    }
}

/// A recursive descent parser. The `depth` parameter of its methods is the number of nesting levels that remain.
struct JsonParser<'a> {
    jiter: Jiter<'a>,
    source: SourceText<'a>,
    remaining_values: usize,
}

impl<'a> JsonParser<'a> {
    fn parse_document(&mut self, depth: usize) -> Result<Value<'a>, ParseError> {
        let peek = self.jiter.peek()?;
        let value = self.parse_value(peek, depth)?;
        self.jiter.finish()?;
        Ok(value)
    }

    #[inline(always)]
    fn parse_value(&mut self, peek: Peek, depth: usize) -> Result<Value<'a>, ParseError> {
        self.remaining_values = self.remaining_values.checked_sub(1).ok_or(ParseError::TooManyValues)?;
        Ok(match peek {
            Peek::String => Value::Str(self.source.borrow_or_copy(self.jiter.known_str()?)),
            Peek::Object => self.parse_object(depth.checked_sub(1).ok_or(ParseError::TooDeep)?)?,
            Peek::Array => self.parse_array(depth.checked_sub(1).ok_or(ParseError::TooDeep)?)?,
            Peek::True | Peek::False => Value::Bool(self.jiter.known_bool(peek)?),
            Peek::Null => self.jiter.known_null().map(|()| Value::Null)?,
            _ => match self.jiter.known_number(peek)? {
                NumberAny::Int(NumberInt::Int(number)) => Value::Int(number),
                NumberAny::Int(NumberInt::BigInt(big)) => (big.to_i64().map(Value::Int))
                    .or(big.to_u64().map(Value::Uint))
                    .or(big.to_f64().map(Value::from_f64))
                    .unwrap_or_default(),
                NumberAny::Float(number) => Value::from_f64(number),
            },
        })
    }

    fn parse_object(&mut self, depth: usize) -> Result<Value<'a>, ParseError> {
        let mut fields = ArenaVec::with_capacity_in(4, self.source.arena);
        let mut next = self.jiter.known_object()?;
        while let Some(key) = next {
            let key = self.source.borrow_or_copy(key);
            let peek = self.jiter.peek()?;
            fields.push((key, self.parse_value(peek, depth)?));
            next = self.jiter.next_key()?;
        }
        Ok(Value::from_json_object(self.source.arena, fields.into_bump_slice()))
    }

    fn parse_array(&mut self, depth: usize) -> Result<Value<'a>, ParseError> {
        let mut items = ArenaVec::new_in(self.source.arena);
        let mut next = self.jiter.known_array()?;
        while let Some(peek) = next {
            items.push(self.parse_value(peek, depth)?);
            next = self.jiter.array_step()?;
        }
        Ok(Value::List(items.into_bump_slice()))
    }
}
