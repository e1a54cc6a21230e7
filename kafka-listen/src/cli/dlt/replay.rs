//! `dlt replay`: send a batch of letters, wait for the cluster to confirm them, record that, and go on.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::journal::ReplayJournal;
use super::letters::{Letters, OpenLetters};
use super::plan::{HoldReason, Planner, ReplayRules, Route};
use crate::cli::connection::Connection;
use crate::cli::output::{Output, note};
use crate::cli::stop::Interrupt;
use crate::config::KafkaConfig;
use crate::error::{Error, SendError};
use crate::producer::KafkaTemplate;
use crate::record::TopicName;
use crate::recovery::{Letter, copy_config, large_copy_config};

/// The most letters that are sent and not yet in the journal, and so are sent again after a kill.
const BATCH: usize = 1000;

/// Under `--rate`, each second's letters are split into this many batches, so that they do not come in one burst.
const BATCHES_PER_SECOND: usize = 10;

#[derive(Args)]
pub(in crate::cli) struct Replay {
    /// Send the letters
    #[arg(long)]
    execute: bool,
    /// Only count them, which is the default
    #[arg(long, conflicts_with = "execute")]
    dry_run: bool,
    /// Also those that have been replayed before
    #[arg(long)]
    again: bool,
    /// Send at most this many a second
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU32>,
    #[command(flatten)]
    rules: ReplayRules,
    #[command(flatten)]
    letters: Letters,
}

#[derive(Default)]
struct ReplaySummary {
    /// The count of replayed letters, by topic and group.
    replayed: BTreeMap<(TopicName, Option<String>), u64>,
    replayed_before: u64,
    held: BTreeMap<HoldReason, u64>,
}

impl Replay {
    pub(super) async fn run(self, connection: &Connection, out: Output) -> Result<()> {
        let mut opened = self.letters.open(connection).await?;
        let mut journal = self.letters.journal(&opened).await?;
        let style =
            ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} letters read, {eta} left")?;
        let (bar, mut summary) =
            (ProgressBar::new(opened.scan.remaining()).with_style(style), ReplaySummary::default());

        let result = self.replay(&mut opened, &mut journal, &bar, &mut summary).await;
        bar.finish_and_clear();
        out.print(&summary.json(self.execute), || summary.text(self.execute))?;
        result?;
        if !self.execute && !self.dry_run {
            note("This is a dry run. Add --execute to send the letters.");
        }
        match summary.held.values().sum::<u64>() {
            held @ 1.. if self.execute => bail!("{} held back", letters(held)),
            _ => Ok(()),
        }
    }

    async fn replay(
        &self,
        opened: &mut OpenLetters,
        journal: &mut ReplayJournal,
        bar: &ProgressBar,
        summary: &mut ReplaySummary,
    ) -> Result<()> {
        const INTERRUPTED: &str = "interrupted; the same command goes on from here";
        let OpenLetters { config, admin, scan, .. } = opened;
        let (mut planner, mut sender, mut stop) =
            (Planner::new(&self.rules, admin), None, Interrupt::on_signal()?);
        let batch =
            self.rate.map_or(BATCH, |rate| (rate.get() as usize / BATCHES_PER_SECOND).clamp(1, BATCH));
        let (mut allowed, mut due) = (self.letters.filter.most(), Instant::now());
        while allowed > 0 {
            let records = tokio::select! {
                biased;
                () = stop.asked() => bail!(INTERRUPTED),
                records = scan.next() => records?,
            };
            let Some(records) = records else { break };
            let mut routes = Vec::new();
            for letter in records.iter().map(Letter::read).filter(|letter| self.letters.filter.allows(letter))
            {
                if routes.len() == allowed {
                    break;
                } else if !self.again && journal.has(letter.record) {
                    summary.replayed_before += 1;
                    continue;
                }
                match planner.route(letter).await? {
                    Ok(route) => routes.push(route),
                    Err(hold) => *summary.held.entry(hold).or_default() += 1,
                }
            }
            allowed -= routes.len();

            for routes in routes.chunks(batch) {
                if !self.execute {
                    routes.iter().for_each(|route| summary.count(route));
                    continue;
                }
                if let Some(rate) = self.rate {
                    tokio::select! {
                        () = stop.asked() => bail!(INTERRUPTED),
                        () = tokio::time::sleep_until(due.into()) => {}
                    }
                    due = due.max(Instant::now()) + Duration::from_secs(routes.len() as u64) / rate.get();
                }
                let sender = match &mut sender {
                    Some(sender) => sender,
                    None => {
                        let template = KafkaTemplate::new(&copy_config(config)).await?;
                        journal.prepare(config, admin, &template).await?;
                        sender.insert(template)
                    }
                };
                send(routes, sender, config, journal, summary).await?;
                bar.inc(routes.len() as u64);
            }
            bar.set_position(bar.length().unwrap_or(0) - scan.remaining());
        }
        Ok(())
    }
}

/// Sends a batch, and records the confirmed letters in the journal, even if others failed.
async fn send(
    routes: &[Route<'_>],
    template: &KafkaTemplate,
    config: &KafkaConfig,
    journal: &mut ReplayJournal,
    summary: &mut ReplaySummary,
) -> Result<()> {
    let sends: Vec<_> = routes.iter().map(|route| template.send_record(route.record())).collect();
    let (mut confirmed, mut failure) = (Vec::new(), None);
    for (route, send) in routes.iter().zip(sends) {
        let mut sent = send.await.map_err(Error::from);
        if matches!(sent, Err(Error::Send(SendError::TooLarge { .. }))) {
            let producer = template.aux_producer("large copies", || large_copy_config(config));
            sent = async { Ok(producer.await?.send_record(route.record()).await?) }.await;
        }
        match sent {
            Ok(_) => {
                summary.count(route);
                confirmed.push(route.letter.record);
            }
            Err(Error::Send(SendError::TooLarge { topic, .. })) => {
                *summary.held.entry(HoldReason::TooLarge(topic)).or_default() += 1;
            }
            Err(error) => drop(failure.get_or_insert(error)),
        }
    }
    journal.record(&confirmed, template).await?;
    failure.map_or(Ok(()), |error| Err(error.into()))
}

impl ReplaySummary {
    fn count(&mut self, route: &Route<'_>) {
        *self.replayed.entry((route.topic.clone(), route.group.map(str::to_owned))).or_default() += 1;
    }

    fn json(&self, executed: bool) -> serde_json::Value {
        let targets = self
            .replayed
            .iter()
            .map(|((topic, group), count)| json!({ "topic": topic, "group": group, "letters": count }));
        let holds =
            self.held.iter().map(|(hold, count)| json!({ "reason": hold.to_string(), "letters": count }));
        json!({
            "dry_run": !executed,
            "replayed": self.replayed.values().sum::<u64>(),
            "replayed_before": self.replayed_before,
            "held_back": self.held.values().sum::<u64>(),
            "targets": Vec::from_iter(targets),
            "holds": Vec::from_iter(holds),
        })
    }

    fn text(&self, executed: bool) -> String {
        let (mut text, verb) = (String::new(), if executed { "Replayed" } else { "Would replay" });
        for ((topic, group), count) in &self.replayed {
            let whom =
                group.as_ref().map_or_else(|| "every group".to_owned(), |group| format!("group {group}"));
            let _ = writeln!(text, "{verb} {} to {topic} for {whom}.", letters(*count));
        }
        if self.replayed.is_empty() {
            let _ = writeln!(text, "{verb} no letters.");
        }
        if self.replayed_before > 0 {
            let _ = writeln!(text, "Passed over {} replayed before.", letters(self.replayed_before));
        }
        for (hold, count) in &self.held {
            let _ = writeln!(text, "Held back {}: {hold}.", letters(*count));
        }
        text
    }
}

fn letters(count: u64) -> String {
    format!("{count} {}", if count == 1 { "letter" } else { "letters" })
}
