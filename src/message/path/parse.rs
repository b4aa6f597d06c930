//! Parses the text of a [`Path`] into its root and [`PathSegment`]s.

use std::str::FromStr;

use super::segment::{PathSegment, add_aliases};
use super::{Path, PathRoot};
use crate::config_types::format_unknown_name;

impl FromStr for Path {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut segments = parse_segments(text.trim()).map_err(|reason| format!("bad path {text:?}: {reason}"))?;
        let get_key = |index: usize| match segments.get(index) {
            Some(PathSegment::Key(key)) => &**key,
            _ => "",
        };
        // A quoted first key is never a root.
        let first_key = if text.trim().starts_with('[') { "" } else { get_key(0) };
        let (root, root_length) = match (first_key, get_key(1), segments.get(1)) {
            ("body", ..) => (PathRoot::Body, 1),
            ("header", ..) => (PathRoot::Header, 1),
            ("tags", ..) => (PathRoot::Tags, 1),
            ("identity", "device", _) => (PathRoot::Device, 2),
            ("identity", "path", _) => (PathRoot::SourcePath, 2),
            ("identity", "component", _) => (PathRoot::Component, 2),
            ("identity", "instance", _) => (PathRoot::Instance, 2),
            ("identity", "" | "hier", _) => (PathRoot::Identity, 1),
            ("identity", part, _) => {
                return Err(format_unknown_name(
                    "identity part",
                    part,
                    &["device", "component", "instance", "path", "hier"],
                ));
            }
            ("$topic", _, Some(PathSegment::Index(level))) => (PathRoot::TopicLevel(*level), 2),
            ("$topic", ..) => (PathRoot::Topic, 1),
            ("$recvMs", ..) => (PathRoot::RecvMs, 1),
            ("$meta", ..) => (PathRoot::Meta, 1),
            (other, ..) if other.starts_with('$') => {
                return Err(format_unknown_name("root", other, &["$topic", "$recvMs", "$meta"]));
            }
            _ => (PathRoot::Body, 0),
        };
        segments.drain(..root_length);
        if root == PathRoot::Body {
            add_aliases(&mut segments);
        }
        Ok(Path { text: text.into(), root, segments })
    }
}

fn parse_segments(mut rest: &str) -> Result<Vec<PathSegment>, &'static str> {
    let mut segments = Vec::new();
    while !rest.is_empty() || segments.is_empty() {
        if let Some(after_bracket) = rest.strip_prefix('[') {
            let (segment, remainder) = parse_bracket(after_bracket)?;
            segments.push(segment);
            rest = remainder;
            continue;
        }
        if !segments.is_empty() {
            rest = rest.strip_prefix('.').ok_or("expected . or [ after a key or ]")?;
        }
        let (key, remainder) = rest.split_at(rest.find(['.', '[', ']']).unwrap_or(rest.len()));
        rest = remainder;
        match key {
            "" if rest.starts_with("[\"") => {}
            "" => return Err("a key is missing"),
            "*" => segments.push(PathSegment::AnyKey),
            key => segments.push(PathSegment::Key(key.into())),
        }
    }
    Ok(segments)
}

/// Parses the text after a `[`. Returns the segment and the text after its `]`.
fn parse_bracket(after_bracket: &str) -> Result<(PathSegment, &str), &'static str> {
    if after_bracket.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(after_bracket).into_iter::<Box<str>>();
        let key = strings.next().and_then(Result::ok).ok_or("a quoted key is not closed")?;
        return Ok((
            PathSegment::Key(key),
            after_bracket[strings.byte_offset()..].strip_prefix(']').ok_or("a ] is missing")?,
        ));
    }
    match after_bracket.split_once(']').ok_or("a ] is missing")? {
        ("", rest) => Ok((PathSegment::Spread, rest)),
        (index, rest) => Ok((
            PathSegment::Index(
                index.parse().map_err(|_| r#"expected [], an index such as [2], or a quoted key such as ["a.b"]"#)?,
            ),
            rest,
        )),
    }
}
