//! Infers one [`ColumnType`] for each column of a CSV [`Table`], and converts the column's text cells to it.
//! An ambiguous cell is an error, so that no value is silently misread.

use std::sync::LazyLock;

use regex::Regex;

use super::table::Table;
use crate::message::Value;
use crate::stage::StageError;

/// The texts that represent a missing value in a numeric or Boolean column.
const NULL_MARKERS: [&str; 11] = ["-", "--", "–", "—", "?", "n/a", "#n/a", "na", "nan", "none", "null"];

/// Matches a number without thousands separators, such as `1250` or `1,25`.
static UNGROUPED_NUMBER: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r"^-?[0-9]*[.,]?[0-9]+$"));
/// Matches a number that may have thousands separators, such as `1.250` or `1,250.5`.
static GROUPED_NUMBER: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern(r"^-?[1-9][0-9]{0,2}([.,'’\s][0-9]{3})+([.,][0-9]+)?$"));

fn compile_pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is a valid constant")
}

/// Converts the cells of a CSV table to their columns' types, and leaves a JSON table unchanged.
///
/// The columns at the indexes `text_columns` remain text. Those at `key_columns` remain text if they mix types.
pub fn convert_cells(table: &mut Table, key_columns: &[usize], text_columns: &[usize]) -> Result<(), StageError> {
    let Some(separator) = table.separator else { return Ok(()) };
    for (index, column) in table.columns.iter_mut().enumerate().filter(|(index, _)| !text_columns.contains(index)) {
        let is_key = key_columns.contains(&index);
        let has_value = |text: &&str| is_key || !NULL_MARKERS.iter().any(|marker| marker.eq_ignore_ascii_case(text));
        let texts = Vec::from_iter(column.cells.iter().filter_map(|cell| cell.as_str()).filter(has_value));
        let column_type = ColumnType::infer(&texts, separator, is_key).map_err(|(text, reason)| {
            let row_index = column.cells.iter().position(|cell| cell.as_str() == Some(text)).unwrap_or_default();
            let row_number = table.row_numbers[row_index];
            format!(r#"row {row_number}, column {:?}: {text:?} {reason}, or list the column under "text""#, column.name)
        })?;
        for cell in &mut column.cells {
            *cell = cell.as_str().and_then(|text| column_type.parse_cell(text, separator)).unwrap_or_default();
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
enum ColumnType {
    Number,
    Boolean,
    Text,
}

impl ColumnType {
    /// Returns the type of at least half of `cells`, or `Text`. An error is the first ambiguous cell and the reason.
    fn infer<'a>(cells: &[&'a str], separator: u8, is_key: bool) -> Result<Self, (&'a str, &'static str)> {
        let is_majority = |predicate: &dyn Fn(&str) -> bool| {
            !cells.is_empty() && cells.iter().filter(|text| predicate(text)).count() * 2 >= cells.len()
        };
        let column_type = if is_majority(&is_numeric_text) && !is_code_column(cells) {
            ColumnType::Number
        } else if is_majority(&|text| ColumnType::Boolean.parse_cell(text, separator).is_some()) {
            ColumnType::Boolean
        } else {
            return Ok(ColumnType::Text);
        };
        let invalid_cell = cells.iter().copied().find(|text| column_type.parse_cell(text, separator).is_none());
        if is_key && invalid_cell.is_some() {
            return Ok(ColumnType::Text);
        }
        if let Some(text) = find_grouped_number(cells, separator) {
            let reason = "may contain a thousands separator; remove it, append a zero if it is a decimal mark";
            return Err((text, reason));
        }
        let Some(text) = invalid_cell else { return Ok(column_type) };
        let reason = match column_type {
            ColumnType::Boolean => "is not true or false, unlike the rest of its column; correct the cell",
            _ if text.contains(',') && is_numeric_text(text) => {
                "may be a number or a list; save the file with decimal points or with semicolons"
            }
            _ => "is not a number, unlike the rest of its column; correct the cell",
        };
        Err((text, reason))
    }

    fn parse_cell(self, text: &str, separator: u8) -> Option<Value<'_>> {
        match self {
            // A comma that is not the field separator may be the decimal mark.
            ColumnType::Number if separator != b',' && text.contains(',') => parse_number(&text.replace(',', ".")),
            ColumnType::Number => parse_number(text),
            ColumnType::Boolean => text.to_ascii_lowercase().parse().ok().map(Value::Bool),
            ColumnType::Text => Some(Value::Str(text)),
        }
    }
}

/// Parses Rust's number syntax, except for `inf`, a leading `+` (a telephone number) and a leading zero (a code).
fn parse_number(text: &str) -> Option<Value<'static>> {
    if let [b'0', b'0'..=b'9', ..] | [b'+' | b'A'.., ..] = text.trim_start_matches('-').as_bytes() {
        return None;
    }
    let integer = text.parse().map(Value::Int).or_else(|_| text.parse().map(Value::from_u64));
    integer.ok().or_else(|| Value::from_f64(text.parse().ok()?).non_null())
}

/// Returns whether `text` is a number in any locale's notation.
fn is_numeric_text(text: &str) -> bool {
    let is_ip_address = || text.parse::<std::net::Ipv4Addr>().is_ok();
    parse_number(text).is_some()
        || UNGROUPED_NUMBER.is_match(text)
        || (GROUPED_NUMBER.is_match(text) && !is_ip_address())
}

/// Returns whether `cells` are identifiers: none has a fraction, and one, such as `007`, would lose digits as a number.
fn is_code_column(cells: &[&str]) -> bool {
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let is_code = |text: &str| (text.len() > 1 && text.starts_with('0')) || text.parse::<u64>().is_err();
    cells.iter().any(|text| is_digits(text) && is_code(text))
        && !cells.iter().any(|text| text.contains(['.', ',']) && is_numeric_text(text))
}

/// Returns the first cell that may contain a thousands separator. A mark is known to be the decimal mark if
/// `separator` implies it, or if another cell uses it unambiguously.
fn find_grouped_number<'a>(cells: &[&'a str], separator: u8) -> Option<&'a str> {
    let is_used_as_decimal =
        |mark: &char| cells.iter().any(|text| text.contains(*mark) && !GROUPED_NUMBER.is_match(text));
    let decimal_mark = match separator {
        b',' => Some('.'),
        _ => [',', '.'].into_iter().find(is_used_as_decimal).or((separator == b';').then_some(',')),
    };
    let is_decimal =
        |text: &str| UNGROUPED_NUMBER.is_match(text) && decimal_mark.is_some_and(|mark| text.contains(mark));
    cells.iter().copied().find(|text| GROUPED_NUMBER.is_match(text) && !is_decimal(text))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Arena;
    use crate::stage::lookup::csv::parse_table;

    /// Returns the converted `cells` as JSON, or the error message.
    fn convert_column(separator: char, cells: &[&str]) -> String {
        let rows = cells.iter().map(|cell| format!("a{separator}\"{cell}\"\n"));
        let text = format!("id{separator}high\n{}", String::from_iter(rows));
        let arena = Arena::new();
        let mut table = parse_table(&text, &arena).unwrap();
        convert_cells(&mut table, &[0], &[]).err().unwrap_or_else(|| Value::List(&table.columns[1].cells).to_string())
    }

    #[test]
    fn infers_column_type_from_cells() {
        for (separator, cells, expected) in [
            (',', &["1", "1.250", "-.5", "1E+03"][..], "[1,1.25,-0.5,1000.0]"),
            (';', &["1", "1,250"], "[1,1.25]"),
            (';', &["0.5", "1.250"], "[0.5,1.25]"),
            ('\t', &["1", "1.2500"], "[1,1.25]"),
            (',', &["200", "#N/A", "-", ""], "[200,null,null,null]"),
            (',', &["TRUE", "n/a"], "[true,null]"),
            (',', &["NA", "EU"], r#"["NA","EU"]"#),
            (',', &["007", "12", "A3"], r#"["007","12","A3"]"#),
            (',', &["12", "A3", "B4"], r#"["12","A3","B4"]"#),
            (',', &["+4930123", "+4930124"], r#"["+4930123","+4930124"]"#),
            (';', &["", "192.168.100.200"], r#"[null,"192.168.100.200"]"#),
        ] {
            assert_eq!(convert_column(separator, cells), expected);
        }
    }

    #[test]
    fn rejects_ambiguous_cells() {
        for (separator, cells, reason) in [
            (';', ["180,5", "1.250"], "thousands"),
            (';', ["1", "1 250,5"], "thousands"),
            (',', ["1", "1,250"], "thousands"),
            ('\t', ["1", "1,250"], "thousands"),
            (',', ["", "1,250.5"], "thousands"),
            (',', ["200", "8,5"], "a number or a list"),
            (',', ["200", "8O"], "not a number"),
            (',', ["200", "80 °C"], "not a number"),
            (',', ["200", "#DIV/0!"], "not a number"),
            (',', ["true", "yes"], "not true or false"),
        ] {
            let error = convert_column(separator, &cells);
            assert!(error.starts_with("row 3, column \"high\"") && error.contains(reason), "{cells:?}: {error}");
        }
    }
}
