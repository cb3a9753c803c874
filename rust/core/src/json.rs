//! Finds where the values of a JSON text end, and how deep they nest, without decoding them.

use memchr::{memchr_iter, memchr2};

/// Why a scan stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The text ended first.
    More,
    /// At the bracket that closes the array, which is the last of the ends.
    Closed,
    /// In the element after the last of the ends.
    TooDeep,
}

/// Scans the inside of an array, from the start of an element. Gives the comma after each.
pub fn element_ends(text: &[u8], deepest: usize) -> (Vec<usize>, Stop) {
    let (mut ends, mut depth, mut index) = (Vec::new(), 0, 0);
    while let Some(byte) = text.get(index) {
        match byte {
            b'"' => index = string_end(text, index + 1),
            b'[' | b'{' if depth == deepest => return (ends, Stop::TooDeep),
            b'[' | b'{' => depth += 1,
            b']' | b'}' if depth > 0 => depth -= 1,
            b']' => {
                ends.push(index);
                return (ends, Stop::Closed);
            }
            b',' if depth == 0 => ends.push(index),
            _ => {}
        }
        index += 1;
    }
    (ends, Stop::More)
}

/// Gives the index of the closing quote, or one past the text.
#[inline]
fn string_end(text: &[u8], mut index: usize) -> usize {
    // Most are keys, and too short for a vector search to pay.
    let short = text.len().min(index + 24);
    while index < short && !matches!(text[index], b'"' | b'\\') {
        index += 1;
    }
    loop {
        match text.get(index) {
            None | Some(b'"') => return index,
            Some(b'\\') => index += 2,
            Some(_) => index += memchr2(b'"', b'\\', &text[index..]).unwrap_or(text.len() - index),
        }
    }
}

/// Counts the lines of a text in which each has its line feed. Gives `None` if one is too deep, and
/// otherwise 0 if one is blank, or a value may go on from one to another.
pub fn count_lines(text: &[u8], deepest: usize) -> Option<usize> {
    let (mut start, mut count, mut are_whole) = (0, 0, true);
    for end in memchr_iter(b'\n', text) {
        let line = text[start..end].trim_ascii();
        // Inside a value, of any two tokens in a row the first or the second is one of these.
        are_whole &= !matches!(line.last(), None | Some(b'[' | b'{' | b',' | b':'))
            && !matches!(line.first(), Some(b']' | b'}' | b',' | b':'));
        let opens = || line.iter().filter(|byte| **byte | 0x20 == b'{').count();
        if line.len() > deepest
            && opens() > deepest
            && element_ends(line, deepest).1 == Stop::TooDeep
        {
            return None;
        }
        (start, count) = (end + 1, count + 1);
    }
    Some(if are_whole { count } else { 0 })
}
