//! [`measure_search`], which bounds the cost of a Lua pattern search before Lua performs it.
//!
//! Lua's matcher backtracks in C, where no hook can interrupt it. This module performs the same search
//! (Lua 5.4 manual, section 6.4.1) and counts its steps. It produces no result: if the search ends
//! within the limits, `sandbox.lua` calls the real function, whose cost is then known to be similar.

use super::limits::{ExecutionBudget, ScriptLimit};

/// The maximum number of steps in one search. A search that does not backtrack takes a few per byte.
const MAX_STEPS: u64 = 200_000_000;
const STEPS_PER_CLOCK_CHECK: u64 = 1 << 16;
/// Lua fails with "pattern too complex" at a recursion depth of 200, before this is reached.
const MAX_RECURSION_DEPTH: usize = 250;

/// The arguments of `string.find`, `match`, `gmatch` or `gsub`.
pub struct PatternSearch<'a> {
    pub subject: &'a [u8],
    pub pattern: &'a [u8],
    /// The one-based position at which the search starts. A negative one counts from the end.
    pub start_position: i64,
    pub max_matches: i64,
    /// A leading `^` is an anchor. In `gmatch` it is a literal character.
    pub allows_anchor: bool,
}

#[derive(Debug)]
pub enum SearchError {
    /// Lua raises an error when it reaches the same point of the pattern.
    InvalidPattern,
    LimitExceeded(ScriptLimit),
}

/// Performs `search` within the limits of `budget`, and returns the number of matches.
pub fn measure_search(search: &PatternSearch, budget: &ExecutionBudget) -> Result<i64, SearchError> {
    let PatternSearch { subject, pattern, start_position, max_matches, allows_anchor } = *search;
    let is_anchored = allows_anchor && pattern.starts_with(b"^");
    let pattern = &pattern[usize::from(is_anchored)..];
    let mut matcher = PatternMatcher { subject, pattern, captures: Vec::new(), step_count: 0, budget };

    let distance = usize::try_from(start_position.unsigned_abs()).unwrap_or(usize::MAX);
    let mut offset =
        if start_position < 0 { subject.len().saturating_sub(distance) } else { distance.saturating_sub(1) };
    let mut match_count = 0;
    let mut previous_end = None;
    while offset <= subject.len() && match_count < max_matches {
        matcher.captures.clear();
        match matcher.match_from(offset, 0, 0)? {
            // An empty match directly after another match is skipped.
            Some(end) if previous_end != Some(end) => {
                match_count += 1;
                previous_end = Some(end);
                offset = end;
            }
            _ => offset += 1,
        }
        if is_anchored {
            break;
        }
    }
    Ok(match_count)
}

/// A capture's offsets in the subject. Only back-references such as `%1` read them.
#[derive(Clone, Copy)]
enum Capture {
    Open {
        start: usize,
    },
    Closed {
        start: usize,
        end: usize,
    },
    /// The capture `()`, which no back-reference matches.
    Position,
}

/// The end offset of a match, or `None` if there is no match.
type MatchResult = Result<Option<usize>, SearchError>;

/// A backtracking matcher. In its methods, `offset` is in `subject` and `index` is in `pattern`.
struct PatternMatcher<'a> {
    subject: &'a [u8],
    pattern: &'a [u8],
    captures: Vec<Capture>,
    step_count: u64,
    budget: &'a ExecutionBudget,
}

impl<'a> PatternMatcher<'a> {
    /// Matches the pattern from `index` to its end against the subject at `offset`.
    fn match_from(&mut self, mut offset: usize, mut index: usize, depth: usize) -> MatchResult {
        if depth > MAX_RECURSION_DEPTH {
            return Err(SearchError::InvalidPattern);
        }
        loop {
            self.count_steps(1)?;
            // Each arm either finishes the match, or yields the offset and the index after one item.
            let (next_offset, next_index) = match self.pattern[index..] {
                [] => return Ok(Some(offset)),
                [b'$'] => return Ok((offset == self.subject.len()).then_some(offset)),
                [b'(', b')', ..] => return self.open_capture(Capture::Position, offset, index + 2, depth),
                [b'(', ..] => return self.open_capture(Capture::Open { start: offset }, offset, index + 1, depth),
                [b')', ..] => return self.close_capture(offset, index + 1, depth),
                [b'%', b'b', open, close, ..] => (self.match_balanced(offset, open, close)?, index + 4),
                [b'%', b'f', b'[', ..] => {
                    let set = self.read_item(index + 2)?;
                    let previous = offset.checked_sub(1).map_or(0, |offset| self.subject[offset]);
                    let current = self.subject.get(offset).copied().unwrap_or(0);
                    let is_frontier = !matches_item(set, previous) && matches_item(set, current);
                    (is_frontier.then_some(offset), index + 2 + set.len())
                }
                [b'%', b'b' | b'f', ..] => return Err(SearchError::InvalidPattern),
                [b'%', digit @ b'0'..=b'9', ..] => (self.match_back_reference(offset, digit)?, index + 2),
                _ => {
                    let item = self.read_item(index)?;
                    let item_end = index + item.len();
                    let is_match = self.subject.get(offset).is_some_and(|&byte| matches_item(item, byte));
                    match (self.pattern.get(item_end), is_match) {
                        (Some(b'*' | b'-' | b'?'), false) => (Some(offset), item_end + 1),
                        (_, false) => return Ok(None),
                        (Some(b'*'), true) => return self.match_greedy(item, offset, item_end + 1, depth),
                        (Some(b'+'), true) => return self.match_greedy(item, offset + 1, item_end + 1, depth),
                        (Some(b'-'), true) => return self.match_lazy(item, offset, item_end + 1, depth),
                        (Some(b'?'), true) => match self.match_from(offset + 1, item_end + 1, depth + 1)? {
                            Some(end) => return Ok(Some(end)),
                            None => (Some(offset), item_end + 1),
                        },
                        (_, true) => (Some(offset + 1), item_end),
                    }
                }
            };
            let Some(next_offset) = next_offset else { return Ok(None) };
            offset = next_offset;
            index = next_index;
        }
    }

    /// Matches as many repetitions of `item` as possible, followed by the pattern from `index`.
    fn match_greedy(&mut self, item: &[u8], offset: usize, index: usize, depth: usize) -> MatchResult {
        let max_count = self.subject[offset..].iter().take_while(|&&byte| matches_item(item, byte)).count();
        self.count_steps(max_count)?;
        for count in (0..=max_count).rev() {
            if let Some(end) = self.match_from(offset + count, index, depth + 1)? {
                return Ok(Some(end));
            }
        }
        Ok(None)
    }

    /// Matches as few repetitions of `item` as possible, followed by the pattern from `index`.
    fn match_lazy(&mut self, item: &[u8], mut offset: usize, index: usize, depth: usize) -> MatchResult {
        loop {
            let end = self.match_from(offset, index, depth + 1)?;
            if end.is_some() || !self.subject.get(offset).is_some_and(|&byte| matches_item(item, byte)) {
                return Ok(end);
            }
            offset += 1;
        }
    }

    fn open_capture(&mut self, capture: Capture, offset: usize, index: usize, depth: usize) -> MatchResult {
        self.captures.push(capture);
        let end = self.match_from(offset, index, depth + 1)?;
        if end.is_none() {
            self.captures.pop();
        }
        Ok(end)
    }

    fn close_capture(&mut self, offset: usize, index: usize, depth: usize) -> MatchResult {
        let innermost = self.captures.iter().enumerate().rfind(|(_, capture)| matches!(capture, Capture::Open { .. }));
        let Some((capture_index, &Capture::Open { start })) = innermost else {
            return Err(SearchError::InvalidPattern);
        };
        self.captures[capture_index] = Capture::Closed { start, end: offset };
        let end = self.match_from(offset, index, depth + 1)?;
        if end.is_none() {
            self.captures[capture_index] = Capture::Open { start };
        }
        Ok(end)
    }

    /// Matches `%b`: the text from `open` at `offset` to the corresponding `close`.
    fn match_balanced(&mut self, offset: usize, open: u8, close: u8) -> MatchResult {
        if self.subject.get(offset) != Some(&open) {
            return Ok(None);
        }
        let mut nesting_depth = 1;
        for end in offset + 1..self.subject.len() {
            self.count_steps(1)?;
            if self.subject[end] == close {
                nesting_depth -= 1;
            } else if self.subject[end] == open {
                nesting_depth += 1;
            }
            if nesting_depth == 0 {
                return Ok(Some(end + 1));
            }
        }
        Ok(None)
    }

    fn match_back_reference(&mut self, offset: usize, digit: u8) -> MatchResult {
        match digit.checked_sub(b'1').and_then(|index| self.captures.get(usize::from(index))) {
            Some(&Capture::Closed { start, end }) => {
                self.count_steps((end - start) / 32)?;
                Ok(self.subject[offset..].starts_with(&self.subject[start..end]).then_some(offset + end - start))
            }
            Some(Capture::Position) => Ok(None),
            Some(Capture::Open { .. }) | None => Err(SearchError::InvalidPattern),
        }
    }

    #[inline]
    fn count_steps(&mut self, count: usize) -> Result<(), SearchError> {
        let previous_count = self.step_count;
        self.step_count += count as u64;
        if self.step_count / STEPS_PER_CLOCK_CHECK == previous_count / STEPS_PER_CLOCK_CHECK {
            return Ok(());
        }
        if self.step_count > MAX_STEPS {
            self.budget.mark_exceeded(ScriptLimit::CallCost);
        }
        self.budget.check_clock().map_err(SearchError::LimitExceeded)
    }

    /// Returns the single-character item at `index`: a literal, `.`, a `%` class or a `[…]` set.
    fn read_item(&self, index: usize) -> Result<&'a [u8], SearchError> {
        let rest = &self.pattern[index..];
        let length = match rest[0] {
            b'%' => 2,
            b'[' => {
                // The first member of a set may be `]`.
                let mut end = if rest.get(1) == Some(&b'^') { 2 } else { 1 };
                loop {
                    end += if rest.get(end) == Some(&b'%') { 2 } else { 1 };
                    if rest.get(end).is_none_or(|&byte| byte == b']') {
                        break end + 1;
                    }
                }
            }
            _ => 1,
        };
        rest.get(..length).ok_or(SearchError::InvalidPattern)
    }
}

#[inline]
fn matches_item(item: &[u8], byte: u8) -> bool {
    match item {
        [b'.'] => true,
        [b'%', class] => matches_class(*class, byte),
        [b'[', b'^', members @ .., b']'] => !matches_set(members, byte),
        [b'[', members @ .., b']'] => matches_set(members, byte),
        _ => item[0] == byte,
    }
}

fn matches_set(mut members: &[u8], byte: u8) -> bool {
    loop {
        let (is_match, remaining) = match members {
            [] => return false,
            [b'%', class, remaining @ ..] => (matches_class(*class, byte), remaining),
            [low, b'-', high, remaining @ ..] => ((*low..=*high).contains(&byte), remaining),
            [literal, remaining @ ..] => (*literal == byte, remaining),
        };
        if is_match {
            return true;
        }
        members = remaining;
    }
}

/// Matches `%class` in the C locale. An uppercase class is the complement of the lowercase one.
fn matches_class(class: u8, byte: u8) -> bool {
    let is_member = match class.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'g' => byte.is_ascii_graphic(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => matches!(byte, b' ' | b'\t'..=b'\r'),
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return class == byte,
    };
    is_member != class.is_ascii_uppercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The step count bounds Lua's work only if both matchers take the same path, so they must agree on
    /// the number of matches and on which patterns are invalid.
    #[test]
    fn agrees_with_lua_on_random_patterns() {
        let tokens: Vec<_> =
            "a b , . %a %D %s %z %% [ab] [^a] []a] [a-c] [%d-] * + - ? ( ) () %1 %2 %b() %baa %f[%w] %f ^ $ [ ] %"
                .split(' ')
                .collect();
        let lua = mlua::Lua::new();
        let count_in_lua: mlua::Function =
            lua.load("function(subject, pattern) return select(2, subject:gsub(pattern, '')) end").eval().unwrap();
        let mut random = fastrand::Rng::with_seed(16);
        let mut matching_case_count = 0;
        for _ in 0..20_000 {
            let pattern: String = (0..random.usize(..6)).map(|_| tokens[random.usize(..tokens.len())]).collect();
            let subject: String = (0..random.usize(..12))
                .map(|_| random.choice("aab,1 ()]-\0".as_bytes()).map(|&byte| char::from(byte)).unwrap())
                .collect();
            let search = PatternSearch {
                subject: subject.as_bytes(),
                pattern: pattern.as_bytes(),
                start_position: 1,
                max_matches: i64::MAX,
                allows_anchor: true,
            };
            let expected = count_in_lua.call::<i64>((subject.as_str(), pattern.as_str())).ok();
            assert_eq!(measure_search(&search, &ExecutionBudget::new()).ok(), expected, "{pattern:?} on {subject:?}");
            matching_case_count += usize::from(expected > Some(0));
        }
        assert!(matching_case_count > 2000, "{matching_case_count}");
    }
}
