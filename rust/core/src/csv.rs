//! Splits CSV text into rows and cells, a block at a time.
//!
//! `csv-core` does the splitting. It accepts any input, so this adds what keeps a damaged file
//! from being misread: unclosed quotes, a limit on a row's size, and line numbers.

use std::ops::Range;

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};
use memchr::{memchr, memchr_iter, memchr2, memmem};

/// Why the text after a block's rows cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    UnclosedQuote,
    RowTooLarge,
}

struct Row {
    /// Where the row begins in the raw text.
    offset: usize,
    /// Where its cells begin in the unquoted text.
    base: usize,
    /// Its part of the cell ends, which count from `base`.
    ends: Range<usize>,
}

/// The whole rows of a stretch of text. Blank rows and rows of bare separators are left out.
#[derive(Default)]
pub struct Block {
    raw: Vec<u8>,
    first_line: u64,
    /// How much text came before it, and how much of its own it has split.
    start: u64,
    used: usize,
    unquoted: Vec<u8>,
    ends: Vec<usize>,
    rows: Vec<Row>,
    /// What stopped the splitting, and the line on which that row begins.
    pub damage: Option<(Damage, u64)>,
}

impl Block {
    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    #[inline]
    pub fn width(&self, row: usize) -> usize {
        self.rows[row].ends.len()
    }

    #[inline]
    pub fn cell(&self, row: usize, column: usize) -> &[u8] {
        let Row { base, ends, .. } = &self.rows[row];
        let ends = &self.ends[ends.clone()];
        let start = column.checked_sub(1).map_or(0, |before| ends[before]);
        &self.unquoted[base + start..base + ends[column]]
    }

    /// The line on which a row begins, from 1. Only errors need it, so it is counted on demand,
    /// from an earlier `(row, line)` if there is one.
    pub fn line(&self, row: usize, known: Option<(usize, u64)>) -> u64 {
        let (offset, line) = known.map_or((0, self.first_line), |(earlier, line)| {
            (self.rows[earlier].offset, line)
        });
        line + count_line_ends(&self.raw[offset..self.rows[row].offset])
    }

    /// Where a row begins in all the text, and its line. One past the last row is the block's end.
    pub fn position(&self, row: usize) -> (u64, u64) {
        let offset = self.rows.get(row).map_or(self.used, |row| row.offset);
        let line = self.first_line + count_line_ends(&self.raw[..offset]);
        (self.start + offset as u64, line)
    }

    fn hides_stray_quote(&self, row: usize, raw: &[u8]) -> bool {
        // A quote left open swallows lines up to the next quote, which csv-core takes as its
        // end. A cell that really spans lines stands in the text exactly as quoting writes it.
        (0..self.width(row)).any(|column| {
            let cell = self.cell(row, column);
            memchr2(b'\n', b'\r', cell).is_some() && {
                let mut quoted = Vec::new();
                write_quoted(&mut quoted, cell);
                memmem::find(raw, &quoted).is_none()
            }
        })
    }
}

pub struct Splitter {
    reader: Reader,
    row_limit: usize,
    /// The start of a row that the last block cut short.
    rest: Vec<u8>,
    line: u64,
    used: u64,
}

impl Splitter {
    /// Its text must begin with a row, on `line`.
    pub fn new(delimiter: u8, row_limit: usize, line: u64) -> Self {
        Self {
            reader: ReaderBuilder::new().delimiter(delimiter).build(),
            row_limit,
            rest: Vec::new(),
            line,
            used: 0,
        }
    }

    /// How much text is held over. It is split again with the next, so a caller that supplies
    /// at least as much each time keeps the work on a huge row linear.
    pub fn held_over(&self) -> usize {
        self.rest.len()
    }

    /// How much text it has been fed.
    pub fn fed(&self) -> u64 {
        self.used + self.rest.len() as u64
    }

    /// Takes more text for the next [`Self::split`].
    pub fn feed(&mut self, text: &[u8]) {
        self.rest.extend_from_slice(text);
    }

    /// Splits what was fed into `block`, reusing its memory.
    pub fn split(&mut self, block: &mut Block, is_last: bool) {
        if is_last {
            // With this, only an open quote can keep the last row from ending.
            self.rest.push(b'\n');
        }
        std::mem::swap(&mut block.raw, &mut self.rest);
        block.first_line = self.line;
        let (used, mut damage) = self.split_rows(block);

        (block.start, block.used) = (self.used, used);
        self.used += used as u64;
        self.line += count_line_ends(&block.raw[..used]);
        self.rest.clear();
        self.rest.extend_from_slice(&block.raw[used..]);
        if self.rest.len() > self.row_limit {
            damage = damage.or(Some(Damage::RowTooLarge));
        } else if is_last && !self.rest.is_empty() {
            damage = damage.or(Some(Damage::UnclosedQuote));
        }
        block.damage = damage.map(|damage| (damage, self.line));
    }

    /// Returns where the first row that was not split begins.
    fn split_rows(&mut self, block: &mut Block) -> (usize, Option<Damage>) {
        // A last CR may be half of a CRLF, so it waits for the next text.
        let length = block.raw.len() - usize::from(block.raw.ends_with(b"\r"));
        block.rows.clear();
        block
            .unquoted
            .resize(block.unquoted.len().max(length + 1), 0);
        self.reader.reset();
        // csv-core strips a byte-order mark from its first input, which here is any row.
        self.reader.read_record(b"\n", &mut [0], &mut [0]);

        let (mut offset, mut base, mut first_end) = (0, 0, 0);
        loop {
            let is_line_end = |byte: &&u8| matches!(byte, b'\n' | b'\r');
            offset += block.raw[offset..length]
                .iter()
                .take_while(is_line_end)
                .count();
            let (mut read, mut written, mut last_end) = (offset, base, first_end);
            loop {
                if read == length {
                    return (offset, None);
                }
                if last_end == block.ends.len() {
                    block.ends.resize(last_end * 2 + 64, 0);
                }
                let (result, bytes_in, bytes_out, cells) = self.reader.read_record(
                    &block.raw[read..length],
                    &mut block.unquoted[written..],
                    &mut block.ends[last_end..],
                );
                (read, written, last_end) =
                    (read + bytes_in, written + bytes_out, last_end + cells);
                if result == ReadRecordResult::Record {
                    break;
                }
            }

            let raw = &block.raw[offset..read];
            if raw.len() > self.row_limit {
                return (offset, Some(Damage::RowTooLarge));
            }
            // Unquoted, a row loses just one separator or line end a cell.
            let has_quotes = raw.len() != (written - base) + (last_end - first_end);
            if has_quotes || !block.unquoted[base..written].trim_ascii().is_empty() {
                block.rows.push(Row {
                    offset,
                    base,
                    ends: first_end..last_end,
                });
            }
            if has_quotes
                && memchr2(b'\n', b'\r', &block.unquoted[base..written]).is_some()
                && block.hides_stray_quote(block.rows() - 1, raw)
            {
                block.rows.pop();
                return (offset, Some(Damage::UnclosedQuote));
            }
            (offset, base, first_end) = (read, written, last_end);
        }
    }
}

/// Counts LF, CRLF and a lone CR as one each.
fn count_line_ends(text: &[u8]) -> u64 {
    let is_alone = |index: &usize| text.get(index + 1) != Some(&b'\n');
    (memchr_iter(b'\n', text).count() + memchr_iter(b'\r', text).filter(is_alone).count()) as u64
}

/// Appends a cell, in quotes if it needs them.
#[inline]
pub fn write_cell(output: &mut Vec<u8>, cell: &[u8], delimiter: u8) {
    let is_special = |byte: &u8| matches!(byte, b'"' | b'\n' | b'\r') || *byte == delimiter;
    if cell.iter().any(is_special) {
        write_quoted(output, cell);
    } else {
        output.extend_from_slice(cell);
    }
}

pub fn write_quoted(output: &mut Vec<u8>, mut cell: &[u8]) {
    output.push(b'"');
    while let Some(quote) = memchr(b'"', cell) {
        output.extend_from_slice(&cell[..=quote]);
        output.push(b'"');
        cell = &cell[quote + 1..];
    }
    output.extend_from_slice(cell);
    output.push(b'"');
}
