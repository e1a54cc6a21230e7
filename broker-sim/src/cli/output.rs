//! All that the binary prints goes through here, where it is made safe for a terminal.

use std::io::{self, BufWriter, ErrorKind, Write};

use anyhow::{Context, Result};

use crate::control::escape_controls;

/// Prints to standard output. A broken pipe, as from `head`, is not an error.
pub(super) fn print(lines: impl IntoIterator<Item = String>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let printed = lines.into_iter().try_for_each(|line| writeln!(out, "{}", escape_controls(&line)));
    match printed.and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        printed => printed.context("cannot write to standard output"),
    }
}

/// Prints to standard error, and ignores a failure.
pub(super) fn log_line(line: &str) {
    let _ = io::stderr().write_all((escape_controls(line) + "\n").as_bytes());
}

/// The writer for the cluster's log. The tracing subscriber writes each event in one call.
pub(super) struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        log_line(String::from_utf8_lossy(event).trim_end());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Formats rows as aligned columns. Each word of `heading` names one column.
pub(super) fn table(heading: &str, rows: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    /// The most that a column is padded to, so that one long name does not widen every row.
    const MAX_WIDTH: usize = 60;
    let mut cells = vec![heading.split(' ').map(str::to_owned).collect::<Vec<_>>()];
    cells.extend(rows.into_iter().map(|row| row.iter().map(|cell| escape_controls(cell)).collect()));
    let widest = |column: usize| cells.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..cells[0].len()).map(|column| widest(column).min(MAX_WIDTH)).collect();
    let line = |row: &Vec<String>| {
        let padded: Vec<_> = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
        padded.join("  ").trim_end().to_owned()
    };
    cells.iter().map(line).collect()
}
