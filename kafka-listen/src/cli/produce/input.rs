//! Splits standard input into lines. A line is a record's bytes, so it is not decoded.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, ensure};

const UTF_8_MARK: &[u8] = b"\xef\xbb\xbf";
const UTF_16_MARKS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];

pub(super) struct Lines<R> {
    input: R,
    line: Vec<u8>,
    longest: usize,
    /// Only the line feed is removed, and not a carriage return or a byte-order mark.
    raw: bool,
    is_first: bool,
}

/// A line that was ignored without being held in memory.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct TooLong;

impl<R: BufRead> Lines<R> {
    pub(super) fn new(input: R, longest: usize, raw: bool) -> Self {
        Self { input, line: Vec::new(), longest, raw, is_first: true }
    }

    pub(super) fn next(&mut self) -> Result<Option<Result<&[u8], TooLong>>> {
        const FAILURE: &str = "cannot read standard input";
        self.line.clear();
        let mut bounded = (&mut self.input).take(self.longest as u64 + 1);
        bounded.read_until(b'\n', &mut self.line).context(FAILURE)?;
        let mut line = &self.line[..];
        if std::mem::take(&mut self.is_first) && !self.raw {
            ensure!(
                !UTF_16_MARKS.iter().any(|mark| line.starts_with(mark)),
                "the input starts as UTF-16 does; save it as UTF-8, or give --raw to send these bytes"
            );
            line = line.strip_prefix(UTF_8_MARK).unwrap_or(line);
        }
        Ok(match line {
            [] => None,
            [line @ .., b'\r', b'\n'] if !self.raw => Some(Ok(line)),
            [line @ .., b'\n'] => Some(Ok(line)),
            _ if self.line.len() > self.longest => {
                self.input.skip_until(b'\n').context(FAILURE)?;
                Some(Err(TooLong))
            }
            last => Some(Ok(last)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(input: &[u8], raw: bool) -> Vec<Result<Vec<u8>, TooLong>> {
        let mut lines = Lines::new(input, 8, raw);
        std::iter::from_fn(|| Some(lines.next().unwrap()?.map(<[u8]>::to_vec))).collect()
    }

    #[test]
    fn only_the_mark_and_the_line_ends_are_taken_off() {
        let input = b"\xef\xbb\xbfa\r\n\r\nb\rc\xff\0\n\xef\xbb\xbf";
        let lines = |lines: [&[u8]; 4]| lines.map(|line| Ok(line.to_vec()));
        assert_eq!(read(input, false), lines([b"a", b"", b"b\rc\xff\0", UTF_8_MARK]));
        assert_eq!(read(input, true), lines([b"\xef\xbb\xbfa\r", b"\r", b"b\rc\xff\0", UTF_8_MARK]));
        assert_eq!(read(UTF_8_MARK, false), []);
    }

    #[test]
    fn a_line_that_is_too_long_is_skipped_whole() {
        let expected = [Ok(b"12345678".to_vec()), Err(TooLong), Ok(b"next".to_vec()), Err(TooLong)];
        assert_eq!(read(b"12345678\n123456789\nnext\n123456789abc", false), expected);
    }
}
