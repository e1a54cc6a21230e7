//! Columns, as wide as Kafka's tools make them.

use std::fmt::{Display, Write};

use super::output::{Output, one_line};

/// A column grows no wider than this, so that one long cell does not widen every row.
const WIDEST: usize = 80;

/// Makes a row from values of any types that can be displayed.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub(super) use row;

/// Rows may come in several batches. The columns fit the first batch, and widen if a later one needs it.
pub(super) struct Table {
    /// `None` once the heading has been printed.
    heading: Option<Vec<String>>,
    /// The index in a row and the width of each column that is shown.
    columns: Vec<(usize, usize)>,
    is_terminal: bool,
}

impl Table {
    pub(super) fn new(out: Output, heading: &[&str]) -> Self {
        Self::showing(out, heading, |_| true)
    }

    /// Leaves out the columns whose names `is_shown` rejects. A table of one column has no heading.
    pub(super) fn showing(out: Output, heading: &[&str], is_shown: impl Fn(&str) -> bool) -> Self {
        let width =
            |name| if matches!(name, "ID" | "PORT" | "PARTITION" | "OFFSET" | "STATE") { 10 } else { 15 };
        let shown = heading.iter().enumerate().filter(|(_, name)| is_shown(name));
        let columns = Vec::from_iter(shown.map(|(index, name)| (index, width(*name))));
        let heading = (columns.len() > 1).then(|| heading.iter().map(ToString::to_string).collect());
        Self { heading, columns, is_terminal: out.is_terminal }
    }

    /// The lines of these rows, after the heading if they are the first.
    pub(super) fn lines(&mut self, rows: impl IntoIterator<Item = Vec<String>>) -> String {
        let mut rows: Vec<Vec<String>> = self.heading.take().into_iter().chain(rows).collect();
        for (index, width) in &mut self.columns {
            for cell in rows.iter_mut().map(|row| &mut row[*index]) {
                if self.is_terminal {
                    *cell = one_line(cell.as_bytes());
                }
                *width = cell.chars().count().min(WIDEST).max(*width);
            }
        }
        let (mut text, ((last, _), others)) =
            (String::new(), self.columns.split_last().expect("a table has a column"));
        for row in &rows {
            for &(index, width) in others {
                let _ = write!(text, "{:width$} ", row[index]);
            }
            let _ = writeln!(text, "{}", row[*last]);
        }
        text
    }
}

/// A cell, with a dash for a missing or empty value.
pub(super) fn cell(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).filter(|text| !text.is_empty()).unwrap_or_else(|| "-".to_owned())
}

pub(super) fn commas(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}
