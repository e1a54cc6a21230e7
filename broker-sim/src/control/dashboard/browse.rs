//! A page of one partition's records, each cut down to what a row of a table can show.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::control::records::{Data, scan};
use crate::{Cluster, Record, Result};

const PAGE_RECORDS: usize = 20;
const PREVIEW_BYTES: usize = 200;

/// Selects a page of records. With neither `from` nor `before`, it selects the newest page.
#[derive(Deserialize)]
pub(super) struct PageQuery {
    topic: String,
    partition: i32,
    from: Option<i64>,
    before: Option<i64>,
}

#[derive(Serialize)]
pub(super) struct Page {
    start_offset: i64,
    high_watermark: i64,
    records: VecDeque<Row>,
    /// The `before` of the page of older records, if there are any.
    older: Option<i64>,
    /// The `from` of the page of newer records, if there are any.
    newer: Option<i64>,
}

#[derive(Serialize)]
struct Row {
    offset: i64,
    timestamp: i64,
    key: Option<Preview>,
    value: Option<Preview>,
    headers: usize,
}

#[derive(Serialize)]
struct Preview {
    start: Data,
    /// The size of the whole key or value.
    bytes: usize,
}

pub(super) fn page(cluster: &Cluster, wanted: &PageQuery) -> Result<Page> {
    let first_from =
        |offset| wanted.rows(cluster, offset..i64::MAX, 1).map(|rows| rows.front().map(|it| it.offset));
    let oldest = first_from(0)?;
    let state = cluster.partition(&wanted.topic, wanted.partition)?;
    let anchor = wanted.from.or(wanted.before).unwrap_or(i64::MAX).min(state.high_watermark).max(0);
    let records = match wanted.from {
        Some(_) => wanted.rows(cluster, anchor..i64::MAX, PAGE_RECORDS)?,
        None => wanted.last_page(cluster, oldest.unwrap_or(anchor)..anchor)?,
    };
    let start = records.front().map_or(anchor, |first| first.offset);
    let end = records.back().map_or(anchor, |last| last.offset + 1);
    Ok(Page {
        start_offset: state.start_offset,
        high_watermark: state.high_watermark,
        records,
        older: oldest.is_some_and(|oldest| oldest < start).then_some(start),
        newer: first_from(end)?,
    })
}

impl PageQuery {
    /// The last page of records in `offsets`. Compaction and transactions leave gaps, so the range that is
    /// read doubles until the page is full.
    fn last_page(&self, cluster: &Cluster, mut offsets: Range<i64>) -> Result<VecDeque<Row>> {
        let (mut page, mut span) = (VecDeque::new(), PAGE_RECORDS as i64);
        while page.len() < PAGE_RECORDS && !offsets.is_empty() {
            let from = offsets.end.saturating_sub(span).max(offsets.start);
            let earlier = self.rows(cluster, from..offsets.end, usize::MAX)?;
            earlier.into_iter().rev().take(PAGE_RECORDS - page.len()).for_each(|row| page.push_front(row));
            (offsets.end, span) = (from, span.saturating_mul(2));
        }
        Ok(page)
    }

    /// Reads up to `limit` records among `offsets`, and keeps the last page of them.
    fn rows(&self, cluster: &Cluster, offsets: Range<i64>, limit: usize) -> Result<VecDeque<Row>> {
        let mut rows = VecDeque::new();
        scan(cluster, &self.topic, self.partition, offsets, limit, |record| {
            if rows.len() == PAGE_RECORDS {
                rows.pop_front();
            }
            rows.push_back(Row::from(record));
            Ok(())
        })?;
        Ok(rows)
    }
}

impl From<Record> for Row {
    fn from(Record { offset, timestamp, key, value, headers, .. }: Record) -> Self {
        let (key, value) = (key.as_deref().map(Preview::of), value.as_deref().map(Preview::of));
        Row { offset, timestamp, key, value, headers: headers.len() }
    }
}

impl Preview {
    fn of(whole: &[u8]) -> Self {
        let start = &whole[..whole.len().min(PREVIEW_BYTES)];
        let end = match str::from_utf8(start) {
            // Text that was cut in the middle of a character is still text.
            Err(cut) if cut.error_len().is_none() && start.len() < whole.len() => cut.valid_up_to(),
            _ => start.len(),
        };
        Preview { start: Data::from(start[..end].to_vec()), bytes: whole.len() }
    }
}
