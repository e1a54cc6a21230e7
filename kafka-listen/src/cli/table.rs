//! Columns, as wide as Kafka's tools make them.

use std::fmt::{Display, Write};

use super::output::{Output, one_line};

/// One long cell does not push every other row wide.
const WIDEST: usize = 80;

/// Rows may come in several lots. The columns fit the first, and widen if a later one needs it.
pub(super) struct Table {
    /// Until it has been printed.
    heading: Option<Vec<String>>,
    widths: Vec<usize>,
    is_terminal: bool,
}

impl Table {
    pub(super) fn new(out: Output, heading: &[impl ToString]) -> Self {
        let heading: Vec<String> = heading.iter().map(ToString::to_string).collect();
        let least = |name: &String| {
            if matches!(&name[..], "ID" | "PORT" | "PARTITION" | "OFFSET" | "STATE") { 10 } else { 15 }
        };
        Self {
            widths: heading.iter().map(least).collect(),
            heading: Some(heading),
            is_terminal: out.is_terminal,
        }
    }

    /// One column, with no heading.
    pub(super) fn bare(out: Output) -> Self {
        Self { heading: None, ..Self::new(out, &[""]) }
    }

    /// The lines of these rows, after the heading if they are the first.
    pub(super) fn lines(&mut self, rows: impl IntoIterator<Item = Vec<String>>) -> String {
        let mut rows: Vec<Vec<String>> = self.heading.take().into_iter().chain(rows).collect();
        for (cell, column) in rows.iter_mut().flat_map(|row| row.iter_mut().zip(0..)) {
            if self.is_terminal {
                *cell = one_line(cell.as_bytes());
            }
            self.widths[column] = self.widths[column].max(cell.chars().count().min(WIDEST));
        }
        let mut text = String::new();
        for row in &rows {
            let Some((last, cells)) = row.split_last() else { continue };
            for (cell, &width) in cells.iter().zip(&self.widths) {
                let _ = write!(text, "{cell:width$} ");
            }
            let _ = writeln!(text, "{last}");
        }
        text
    }
}

/// A cell, with a dash for nothing.
pub(super) fn cell(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).filter(|text| !text.is_empty()).unwrap_or_else(|| "-".to_owned())
}

pub(super) fn commas(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}
