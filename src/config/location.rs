//! [`SourceLocation`] identifies a byte in a config file. Tree nodes and diagnostics both store one.

use std::cell::Cell;
use std::rc::Rc;

/// The name and content of a parsed file.
#[derive(Debug)]
pub struct SourceFile {
    pub name: String,
    pub text: String,
    /// The result of the last line lookup. Diagnostics are sorted by offset, so all lookups together scan `text` once.
    last_position: Cell<TextPosition>,
}

#[derive(Clone, Copy, Debug)]
struct TextPosition {
    offset: usize,
    line: usize,
    column: usize,
}

const START_POSITION: TextPosition = TextPosition { offset: 0, line: 1, column: 1 };

impl SourceFile {
    pub fn new(name: String, text: String) -> Rc<Self> {
        Rc::new(SourceFile { name, text, last_position: Cell::new(START_POSITION) })
    }
}

/// A byte offset in a file.
#[derive(Clone, Debug)]
pub struct SourceLocation {
    pub file: Rc<SourceFile>,
    pub offset: usize,
}

impl SourceLocation {
    pub fn new(file: &Rc<SourceFile>, offset: usize) -> Self {
        SourceLocation { file: file.clone(), offset: file.text.floor_char_boundary(offset) }
    }

    /// Returns the line number and the column number in characters. Both start at 1.
    pub fn find_line_and_column(&self) -> (usize, usize) {
        let mut position = self.file.last_position.get();
        if position.offset > self.offset {
            position = START_POSITION;
        }
        for character in self.file.text[position.offset..self.offset].chars() {
            if character == '\n' {
                position.line += 1;
                position.column = 1;
            } else {
                position.column += 1;
            }
        }
        position.offset = self.offset;
        self.file.last_position.set(position);
        (position.line, position.column)
    }

    /// Returns the line that contains this location, without its line ending.
    pub fn get_line_text(&self) -> &str {
        let start = self.file.text[..self.offset].rfind('\n').map_or_default(|newline| newline + 1);
        self.file.text[start..].lines().next().unwrap_or_default()
    }
}
