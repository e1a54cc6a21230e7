//! `dlt list` and `dlt show`.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Result, ensure};
use clap::Args;
use serde::Serialize;

use super::letters::{Letters, OpenLetters};
use crate::cli::connection::Connection;
use crate::cli::json::{self, JsonBytes};
use crate::cli::output::{Output, note, one_line};
use crate::cli::table::{Table, cell, row};
use crate::cli::time;
use crate::record::TopicName;
use crate::recovery::Letter;

/// A list shows this many characters of a key and of an error.
const KEY_WIDTH: usize = 40;
const ERROR_WIDTH: usize = 160;

#[derive(Args)]
pub(in crate::cli) struct LetterView {
    #[command(flatten)]
    letters: Letters,
    /// That have not been replayed
    #[arg(long, help_heading = "Only the letters")]
    waiting: bool,
}

/// A letter, and whether it has been replayed, if the journal could be read.
type LetterState<'a> = (Letter<'a>, Option<bool>);

#[derive(Serialize)]
struct LetterTotals {
    topic: TopicName,
    partitions: usize,
    letters: u64,
    waiting: Option<u64>,
}

impl LetterView {
    pub(super) async fn list(self, connection: &Connection, out: Output) -> Result<()> {
        let opened = self.letters.open(connection).await?;
        if self.letters.topic.is_none() {
            return self.list_topics(opened, out).await;
        }
        let mut table =
            Table::new(out, &["PARTITION", "OFFSET", "TIME", "STATE", "ORIGIN", "GROUP", "KEY", "ERROR"]);
        let print = |entries: &[LetterState<'_>]| match out.json {
            true => out.write(&json_lines(entries)?),
            false => out.write(table.lines(entries.iter().map(row)).as_bytes()),
        };
        self.visit(opened, print).await?;
        out.write(if out.json { String::new() } else { table.lines([]) }.as_bytes()).map(drop)
    }

    pub(super) async fn show(self, connection: &Connection, out: Output) -> Result<()> {
        let print = |entries: &[LetterState<'_>]| match out.json {
            true => out.write(&json_lines(entries)?),
            false => out.write(&entries.iter().map(in_full).collect::<Vec<_>>().concat()),
        };
        ensure!(self.visit(self.letters.open(connection).await?, print).await? > 0, "no letter matches");
        Ok(())
    }

    async fn list_topics(&self, opened: OpenLetters, out: Output) -> Result<()> {
        let mut totals = BTreeMap::new();
        for (topic, layout) in &opened.topics {
            let (topic, partitions) = (topic.clone(), layout.partitions.len());
            totals.insert(topic.clone(), LetterTotals { topic, partitions, letters: 0, waiting: Some(0) });
        }
        let count = |entries: &[LetterState<'_>]| {
            for (letter, is_replayed) in entries {
                let Some(total) = totals.get_mut(letter.record.topic()) else { continue };
                total.letters += 1;
                total.waiting = total.waiting.zip(*is_replayed).map(|(count, done)| count + u64::from(!done));
            }
            Ok(true)
        };
        self.visit(opened, count).await?;
        let row = |it: &LetterTotals| row![it.topic, it.partitions, it.letters, cell(it.waiting)];
        let table = || {
            Table::new(out, &["TOPIC", "PARTITIONS", "LETTERS", "WAITING"]).lines(totals.values().map(row))
        };
        out.print(&Vec::from_iter(totals.values()), table)
    }

    /// Hands `take` the letters that match, in batches, until it returns false. Returns how many it got.
    async fn visit(
        &self,
        mut opened: OpenLetters,
        mut take: impl FnMut(&[LetterState<'_>]) -> Result<bool>,
    ) -> Result<usize> {
        let journal = match self.letters.journal(&opened).await {
            // A user who only lists letters may have no permission to read the journal.
            Err(error) if !self.waiting => {
                note(format_args!("warning: {error:#}"));
                None
            }
            journal => Some(journal?),
        };
        let (filter, mut count, mut has_origins) = (&self.letters.filter, 0, false);
        while count < filter.most()
            && let Some(records) = opened.scan.next().await?
        {
            let letters = records.iter().map(Letter::read).filter(|letter| filter.allows(letter));
            let entries = letters.map(|letter| (letter, journal.as_ref().map(|it| it.has(letter.record))));
            let wanted = entries.filter(|(_, is_replayed)| !self.waiting || *is_replayed == Some(false));
            let entries: Vec<_> = wanted.take(filter.most() - count).collect();
            count += entries.len();
            has_origins |= entries.iter().any(|(letter, _)| letter.topic.is_some());
            if !entries.is_empty() && !take(&entries)? {
                break;
            }
        }
        if count > 0 && !has_origins {
            note("warning: none of these records has the headers of a dead letter");
        }
        Ok(count)
    }
}

fn state(is_replayed: Option<bool>) -> Option<&'static str> {
    is_replayed.map(|is_replayed| if is_replayed { "replayed" } else { "waiting" })
}

/// As in `orders-2@41`.
fn origin(letter: &Letter<'_>) -> Option<String> {
    Some(format!("{}-{}@{}", letter.topic?, cell(letter.partition), cell(letter.offset)))
}

fn row((letter, is_replayed): &LetterState<'_>) -> Vec<String> {
    let brief = |bytes: Option<&[u8]>, width: usize| {
        // No character takes more than four bytes.
        let text = one_line(&bytes?[..bytes?.len().min(4 * (width + 1))]);
        Some(text.char_indices().nth(width).map_or(text.clone(), |(end, _)| format!("{}…", &text[..end])))
    };
    vec![
        letter.record.partition().to_string(),
        letter.record.offset().to_string(),
        cell(time::show(letter.record.timestamp())),
        cell(state(*is_replayed)),
        cell(origin(letter)),
        cell(letter.group),
        cell(brief(letter.record.key(), KEY_WIDTH)),
        cell(brief(letter.error.or(letter.error_type), ERROR_WIDTH)),
    ]
}

fn in_full((letter, is_replayed): &LetterState<'_>) -> Vec<u8> {
    let (record, mut text) = (letter.record, Vec::new());
    let mut line = |label: &str, parts: &[&[u8]]| {
        let _ = write!(text, "{label:<13}");
        parts.iter().chain([&&b"\n"[..]]).for_each(|part| text.extend(*part));
    };
    for (label, value) in [
        ("Letter:", Some(format!("{}-{}@{}", record.topic(), record.partition(), record.offset()))),
        ("State:", state(*is_replayed).map(str::to_owned)),
        ("Failed at:", time::show(record.timestamp())),
        ("Origin:", origin(letter)),
        ("Written at:", letter.timestamp.and_then(time::show)),
        ("Group:", letter.group.map(str::to_owned)),
        ("Replays:", Some(letter.replays.to_string())),
    ] {
        line(label, &[cell(value).as_bytes()]);
    }
    for (label, value) in
        [("Error type:", letter.error_type), ("Error:", letter.error), ("Stack trace:", letter.stack_trace)]
    {
        line(label, &[value.unwrap_or(b"-")]);
    }
    for (name, value) in letter.own_headers() {
        line("Header:", &[name, b"=", value.unwrap_or(b"null")]);
    }
    line("Key:", &[record.key().unwrap_or(b"null")]);
    line("Value:", &[record.value().unwrap_or(b"null"), b"\n"]);
    text
}

fn json_lines(entries: &[LetterState<'_>]) -> Result<Vec<u8>> {
    #[derive(Serialize)]
    struct JsonLetter<'a> {
        #[serde(flatten)]
        record: json::JsonRecord<'a>,
        state: Option<&'static str>,
        original_topic: Option<&'a str>,
        original_partition: Option<i32>,
        original_offset: Option<i64>,
        original_timestamp: Option<i64>,
        group: Option<&'a str>,
        replays: u32,
        error_type: Option<JsonBytes<'a>>,
        error: Option<JsonBytes<'a>>,
    }
    let mut buffer = Vec::new();
    for (letter, is_replayed) in entries {
        let line = JsonLetter {
            record: letter.record.into(),
            state: state(*is_replayed),
            original_topic: letter.topic,
            original_partition: letter.partition,
            original_offset: letter.offset,
            original_timestamp: letter.timestamp,
            group: letter.group,
            replays: letter.replays,
            error_type: letter.error_type.map(JsonBytes),
            error: letter.error.map(JsonBytes),
        };
        json::push_line(&mut buffer, &line)?;
    }
    Ok(buffer)
}
