//! Everything that the commands print goes through here, where it is made safe for a terminal.

use std::fmt::{Display, Write as _};
use std::io::{self, ErrorKind, IsTerminal, Write};

use anyhow::{Context, Result};
use serde::Serialize;

/// Standard output. A pipe or a file gets the bytes as they are.
#[derive(Clone, Copy)]
pub(super) struct Output {
    pub(super) json: bool,
    pub(super) is_terminal: bool,
}

impl Output {
    pub(super) fn new(json: bool) -> Self {
        Self { json, is_terminal: io::stdout().is_terminal() }
    }

    /// Writes and flushes. Returns false if the reader has closed the pipe, as `head` does, which is not an error.
    pub(super) fn write(self, bytes: &[u8]) -> Result<bool> {
        let mut stdout = io::stdout().lock();
        let written = if self.is_terminal {
            stdout.write_all(printable(bytes).as_bytes())
        } else {
            stdout.write_all(bytes)
        };
        match written.and_then(|()| stdout.flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
            written => written.map(|()| true).context("cannot write to standard output"),
        }
    }

    /// Prints a command's result, as `json` or as `text`.
    pub(super) fn print(self, json: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        let text = if self.json { serde_json::to_string(json)? + "\n" } else { text() };
        self.write(text.as_bytes()).map(drop)
    }
}

/// Prints a line to standard error, if it is still open.
pub(super) fn note(line: impl Display) {
    let _ = io::stderr().write_all((one_line(line.to_string().as_bytes()) + "\n").as_bytes());
}

/// Prints all the errors but the last, which it returns for the command to end with.
pub(super) fn fail_with(mut errors: Vec<anyhow::Error>) -> Result<()> {
    let last = errors.pop();
    errors.iter().for_each(|error| note(format_args!("error: {error:#}")));
    last.map_or(Ok(()), Err)
}

/// Where the log goes. The subscriber writes each event whole, in one call.
pub(super) struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        note(String::from_utf8_lossy(event).trim_end());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Escapes control and bidirectional characters as JSON does (`\u001b`), and bytes that are not UTF-8 as `\xff`.
/// Line feeds and tabs stay.
pub(super) fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            let reorders = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if reorders || (character.is_control() && !matches!(character, '\n' | '\t')) {
                let _ = write!(text, "\\u{:04x}", u32::from(character));
            } else {
                text.push(character);
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// Like [`printable`], and also escapes line feeds and tabs, so that the text stays in its line and column.
pub(super) fn one_line(bytes: &[u8]) -> String {
    printable(bytes).replace('\n', "\\n").replace('\t', "\\t")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_and_stray_bytes_are_spelt_out() {
        let bytes = [b"\x1b[2J\r\x07\x7f\x9b", "\u{9b}\u{202e}é日\t\n".as_bytes()].concat();
        assert_eq!(printable(&bytes), "\\u001b[2J\\u000d\\u0007\\u007f\\x9b\\u009b\\u202eé日\t\n");
        assert_eq!(one_line(b"a\tb\n"), "a\\tb\\n");
    }
}
