//! Bytes to text: byte-order marks, UTF-16 and line ends.

use std::sync::Arc;

use crate::diagnostic::{Diagnostic, Origin};

/// Decodes a file into text whose lines end in `\n`.
pub fn decode(bytes: Vec<u8>, file: &Arc<str>) -> Result<String, Diagnostic> {
    let text = match bytes[..] {
        [0xff, 0xfe, 0, 0, ..] => wide(&bytes, 4, false, file)?,
        [0, 0, 0xfe, 0xff, ..] => wide(&bytes, 4, true, file)?,
        [0xff, 0xfe, ..] | [1..=0x7f, 0, _, 0, ..] => wide(&bytes, 2, false, file)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, 0, _, ..] => wide(&bytes, 2, true, file)?,
        _ => String::from_utf8(bytes).or_else(|error| outside_comments(error.as_bytes(), file))?,
    };
    let mut text = if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text };
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    // An MS-DOS end-of-file mark.
    text.truncate(text.trim_end_matches('\x1a').len());
    if text.trim_start().starts_with("```") {
        let origin = locate(&text, text.len() - text.trim_start().len(), file);
        return Err(Diagnostic::malformed(
            &origin,
            format!("{file} starts with a Markdown code fence"),
            "remove the ``` lines",
        ));
    }
    match text.find('\0') {
        None => Ok(text),
        Some(at) => Err(Diagnostic::malformed(
            &locate(&text, at, file),
            format!("{file} holds a NUL byte, so it is not a text file"),
            "remove the byte, or move the file out of the inventory",
        )),
    }
}

fn wide(bytes: &[u8], width: usize, big_endian: bool, file: &str) -> Result<String, Diagnostic> {
    let units = bytes.chunks_exact(width).map(|unit| {
        let shift = |sum: u32, byte: &u8| sum << 8 | u32::from(*byte);
        if big_endian { unit.iter().fold(0, shift) } else { unit.iter().rev().fold(0, shift) }
    });
    let text: Option<String> = match width {
        2 => char::decode_utf16(units.map(|unit| unit as u16)).map(Result::ok).collect(),
        _ => units.map(char::from_u32).collect(),
    };
    text.filter(|_| bytes.len().is_multiple_of(width)).ok_or_else(|| {
        let message = format!("{file} starts as UTF-{} but does not go on as that", width * 8);
        Diagnostic::malformed(&Origin::file(file), message, "save the file as UTF-8")
    })
}

/// A comment in another encoding does no harm; a value in one would be misread.
fn outside_comments(bytes: &[u8], file: &Arc<str>) -> Result<String, Diagnostic> {
    for (number, line) in bytes.split(|b| *b == b'\n').enumerate() {
        if let (Err(error), false) = (str::from_utf8(line), matches!(line.trim_ascii(), [b'#' | b';', ..])) {
            return Err(Diagnostic::malformed(
                &Origin::at(file, number + 1, error.valid_up_to() + 1),
                format!("{file} is not valid UTF-8 here; it may be in Latin-1 or Windows-1252"),
                "save the file as UTF-8",
            ));
        }
    }
    Ok(String::from_utf8_lossy(bytes).into_owned())
}

/// The place of a byte offset.
pub fn locate(text: &str, offset: usize, file: &Arc<str>) -> Origin {
    let before = &text[..text.floor_char_boundary(offset)];
    let start = before.rfind('\n').map_or(0, |at| at + 1);
    Origin::at(file, before.matches('\n').count() + 1, before[start..].chars().count() + 1)
}

/// Characters that look like a space or like nothing, and come along when text is pasted.
pub fn is_invisible(c: char) -> bool {
    !c.is_ascii()
        && (c.is_whitespace() || matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}'))
}

pub fn describe(c: char) -> String {
    let name = match c {
        '\u{a0}' | '\u{202f}' => "a no-break space",
        '\u{feff}' => "a byte-order mark",
        c if c.is_control() => "a control character",
        c if c.is_whitespace() => "an unusual space",
        _ => "a zero-width character",
    };
    format!("{name} (U+{:04X})", u32::from(c))
}

/// Refuses text that only looks like what the user meant.
pub fn visible(text: &str, what: &str, origin: &Origin) -> Result<(), Diagnostic> {
    text.chars().find(|c| is_invisible(*c) || (c.is_control() && !c.is_ascii_whitespace())).map_or(
        Ok(()),
        |c| {
            let message = format!("{what} holds {}", describe(c));
            Err(Diagnostic::malformed(origin, message, "type the line again, with plain spaces"))
        },
    )
}
