//! Parses CSV into a [`Table`] of text cells. It detects the separator and the header row, so that it accepts a
//! spreadsheet export from any locale. `column_type` converts the cells afterwards.

use std::cmp::Reverse;

use csv::StringRecord;

use super::table::{Column, Table, check_size};
use crate::message::{Arena, Value};
use crate::stage::StageError;

/// The maximum number of title rows before the header row.
const MAX_TITLE_ROWS: usize = 10;

/// The row that names the columns.
struct HeaderRow {
    separator: u8,
    line_number: usize,
    record: StringRecord,
}

pub fn parse_table<'a>(text: &str, arena: &'a Arena) -> Result<Table<'a>, StageError> {
    let header = detect_header(text).ok_or("the file is empty; the first line must contain the column names")?;
    let mut table = Table { separator: Some(header.separator), ..Table::default() };
    check_size(0, iter_non_empty_cells(&header.record).count())?;
    // The position of each named column in a record, in ascending order.
    let mut cell_indexes = Vec::new();
    for (index, name) in iter_non_empty_cells(&header.record) {
        if table.column_names().any(|existing| existing == name) {
            return Err(format!("two columns are named {name:?}"));
        }
        cell_indexes.push(index);
        table.columns.push(Column { name: arena.alloc_str(name), cells: Vec::new() });
    }
    for (line, record) in read_records(text, header.separator).skip_while(|(line, _)| *line <= header.line_number) {
        let unnamed_cell = iter_non_empty_cells(&record).find(|(index, _)| cell_indexes.binary_search(index).is_err());
        if let Some((index, _)) = unnamed_cell {
            return Err(format!("row {line} has a value in column {}, which has no name", index + 1));
        }
        table.row_numbers.push(line);
        check_size(table.row_numbers.len(), cell_indexes.len())?;
        for (column, &index) in table.columns.iter_mut().zip(&cell_indexes) {
            let text = record.get(index).map(str::trim).filter(|text| !text.is_empty());
            column.cells.push(text.map_or(Value::Null, |text| Value::Str(arena.alloc_str(text))));
        }
    }
    Ok(table)
}

/// Returns the first row that any candidate separator splits into several cells; the rows above it are a title.
/// On a tie, the separator that yields the most cells wins. If there is no such row, returns the first row.
fn detect_header(text: &str) -> Option<HeaderRow> {
    // Excel may declare the separator in a first line such as `sep=;`.
    let (separators, skipped_row_count) = match text.as_bytes() {
        [b's', b'e', b'p', b'=', separator, b'\n', ..] if separator.is_ascii() => (vec![*separator], 1),
        _ => (b",;\t".into(), 0),
    };
    let read_candidates = |separator| {
        let records = read_records(text, separator).skip(skipped_row_count).take(MAX_TITLE_ROWS + 1);
        records.map(move |(line_number, record)| HeaderRow { separator, line_number, record })
    };
    let find_split_row = |&separator: &u8| {
        let (title_row_count, row) =
            read_candidates(separator).enumerate().find(|(_, row)| iter_non_empty_cells(&row.record).count() > 1)?;
        // A row with an integer is more likely data under a one-column header than a header under a title.
        let is_data =
            title_row_count > 0 && iter_non_empty_cells(&row.record).any(|(_, text)| text.parse::<i64>().is_ok());
        (!is_data).then_some(row)
    };
    let split_rows = separators.iter().filter_map(find_split_row);
    split_rows
        .min_by_key(|row| (row.line_number, Reverse(row.record.len())))
        .or_else(|| read_candidates(separators[0]).next())
}

/// Returns the non-empty records, each with the number of the line that it starts on.
fn read_records(text: &str, separator: u8) -> impl Iterator<Item = (usize, StringRecord)> {
    let reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(separator).from_reader(text.as_bytes());
    // `flatten` discards no record: a flexible reader cannot fail on valid UTF-8 in memory.
    let records = reader.into_records().flatten();
    records.filter(|record| iter_non_empty_cells(record).next().is_some()).filter_map(|record| {
        // The reader reports the position before any blank lines that precede the record.
        let position = record.position()?;
        let blank_line_count = text.bytes().skip(position.byte() as usize).take_while(|byte| *byte == b'\n').count();
        Some((position.line() as usize + blank_line_count, record))
    })
}

/// Returns the index and the trimmed text of each non-empty cell.
fn iter_non_empty_cells(record: &StringRecord) -> impl Iterator<Item = (usize, &str)> {
    record.iter().map(str::trim).enumerate().filter(|(_, text)| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the column names and the row numbers of the table in `text`.
    fn describe_table(text: &str) -> Result<String, StageError> {
        let arena = Arena::new();
        let table = parse_table(text, &arena)?;
        Ok(format!("{} {:?}", Vec::from_iter(table.column_names()).join("|"), table.row_numbers))
    }

    #[test]
    fn detects_header_below_title_and_preserves_line_numbers() {
        for (text, expected) in [
            ("tag,max\n\na,1\n,\nb,2", "tag|max [3, 5]"),
            ("Limits\n\ntag;max\na;1,5", "tag|max [4]"),
            ("Limits,,\ntag,,max\na,,1", "tag|max [3]"),
            ("tag;max, high;2024\na;1,5;2", "tag|max, high|2024 [2]"),
            ("tag\na\nb", "tag [2, 3]"),
        ] {
            assert_eq!(describe_table(text).unwrap(), expected);
        }
        assert_eq!(describe_table("tag\na,1").unwrap_err(), "row 2 has a value in column 2, which has no name");
    }
}
