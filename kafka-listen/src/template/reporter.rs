//! The thread that takes librdkafka's reports. It also replaces a producer that has failed, and sees a close through.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::SendResult;
use super::callbacks::Job;
use super::ledger::{Ledger, Place, REVIEW_INTERVAL};
use super::pending::{Pending, Sequel, log_unobserved};
use super::pipeline::{Phase, Pipeline};
use super::spares::Spares;
use crate::client::producer::{Producer, Reports, Sender};
use crate::error::Unsent;
use crate::record::TopicName;

/// How often to look round while nothing is due. Reports, errors and a close all wake the thread sooner.
const IDLE_WAIT: Duration = Duration::from_secs(1);

/// How often to look round during a close or after a fatal error.
const BUSY_WAIT: Duration = Duration::from_millis(2);

/// How long past its deadline a close waits for the sends that it has failed, and for their callbacks.
const PURGE_GRACE: Duration = Duration::from_millis(150);

/// The least time between two replacements, for an error that every new producer meets.
const REPLACEMENT_GAP: Duration = Duration::from_secs(1);

struct Reporter<'a> {
    pipeline: &'a Pipeline,
    producer: Arc<Producer<Pending>>,
    has_failed: bool,
    may_replace_at: Instant,
    next_review: Instant,
    /// Failures since a close began, by topic.
    unsent: BTreeMap<TopicName, u64>,
    places: Vec<Place>,
    over: Vec<Arc<Pending>>,
}

pub(super) fn run(pipeline: &Pipeline, producer: Arc<Producer<Pending>>) {
    let (unsent, places, over) = Default::default();
    let (may_replace_at, next_review) = (Instant::now(), Instant::now());
    let mut reporter =
        Reporter { pipeline, producer, has_failed: false, may_replace_at, next_review, unsent, places, over };
    let mut wait = IDLE_WAIT;
    loop {
        let producer = Arc::clone(&reporter.producer);
        let reported = producer.poll(wait).map(|reports| reporter.resolve(reports));
        // While reports flow and nothing else is going on, there is nothing to look at.
        if reported == Some(Phase::Open) && !reporter.has_failed && !reporter.is_doomed() {
            continue;
        }
        match reporter.look_round() {
            Some(next) => wait = next,
            None => break,
        }
    }
    pipeline.callbacks.end();
    let sender = pipeline.gate.lock().sender.take();
    drop(sender);
}

impl Reporter<'_> {
    fn resolve(&mut self, reports: Reports<'_, Pending>) -> Phase {
        let (mut failed, mut unobserved) = (0, None);
        let reported = self.pipeline.callbacks.extend(|jobs| {
            reports.for_each(|topic, pending, result| {
                if let Err(error) = &result {
                    failed += 1;
                    // The sends that a failure has purged may be reported before it.
                    if self.producer.was_refused() {
                        self.pipeline.first_failure.lock().get_or_insert_with(|| error.clone());
                    }
                }
                let outcome = result.map(|written| SendResult::new(topic.clone(), written));
                let (sequel, place) = (pending.resolve(outcome), pending.place);
                if pending.is_light() {
                    self.over.push(pending);
                }
                match sequel {
                    Sequel::Run(callback, outcome) => return jobs.push(Job { callback, outcome, place }),
                    // The records of one batch fail for one reason, so one line does for them all.
                    Sequel::Unobserved(error) => unobserved.get_or_insert((error, 0)).1 += 1,
                    Sequel::Nothing => {}
                }
                self.places.push(place);
            })
        });
        if let Some((error, records)) = unobserved {
            log_unobserved(&error, records);
        }

        let mut gate = self.pipeline.gate.lock();
        self.review_pace(&mut gate.ledger);
        gate.ledger.release(&self.places);
        self.places.clear();
        gate.spares.add(&mut self.over);
        let is_closing = matches!(gate.phase, Phase::ClosingBy(_));
        if let (Some(reported), Some(sender)) = (reported, &mut gate.sender) {
            if failed > 0 && is_closing {
                *self.unsent.entry(reported.topic.clone()).or_default() += failed;
            }
            sender.note_reported(reported);
        }
        gate.phase
    }

    /// Whether a send has failed the open transaction. librdkafka then purges its queue only once, and a batch that
    /// comes back to it for a retry would stay there until it timed out.
    fn is_doomed(&self) -> bool {
        self.producer.is_transactional() && self.producer.was_refused()
    }

    fn review_pace(&mut self, ledger: &mut Ledger) {
        let now = Instant::now();
        if now >= self.next_review {
            ledger.review_pace();
            self.next_review = now + REVIEW_INTERVAL;
        }
    }

    /// Does what is due. Returns how long to wait for the next report, or `None` when the work is over.
    fn look_round(&mut self) -> Option<Duration> {
        // A transactional producer that has failed is for its pool to discard.
        if !self.has_failed
            && !self.producer.is_transactional()
            && let Some(reason) = self.producer.fatal_error()
        {
            tracing::error!(
                reason,
                "the producer has failed; its unconfirmed sends fail, and a new one takes over"
            );
            self.has_failed = true;
        }
        let mut gate = self.pipeline.gate.lock();
        self.review_pace(&mut gate.ledger);
        let calm_wait = if gate.ledger.is_pacing() { REVIEW_INTERVAL } else { IDLE_WAIT };
        if gate.ledger.is_empty() {
            gate.spares = Spares::default();
        }
        let sender = gate.sender.as_ref()?;
        let (phase, is_idle, now) = (gate.phase, sender.is_idle(), Instant::now());
        let mut is_overdue = false;
        if let Phase::ClosingBy(deadline) = phase {
            is_overdue = now >= deadline;
            let is_over = gate.ledger.is_empty() || now.saturating_duration_since(deadline) >= PURGE_GRACE;
            if is_over && self.pipeline.closed.borrow().is_none() {
                for Unsent { topic, records } in sender.unreported() {
                    *self.unsent.entry(topic).or_default() += records;
                }
                let unsent = std::mem::take(&mut self.unsent)
                    .into_iter()
                    .map(|(topic, records)| Unsent { topic, records });
                self.pipeline.closed.send_replace(Some(unsent.collect()));
            }
        }
        drop(gate);

        let (is_finished, is_doomed) = (is_overdue || self.has_failed, self.is_doomed());
        if !is_idle && (is_finished || is_doomed) {
            self.producer.purge(is_finished);
        }
        match phase {
            Phase::Open if self.has_failed && is_idle && now >= self.may_replace_at => {
                self.replace_producer()
            }
            Phase::Abandoned if is_idle => return None,
            Phase::ClosingBy(_) if is_idle && self.pipeline.closed.borrow().is_some() => return None,
            _ => {}
        }
        let is_busy = self.has_failed || (is_doomed && !is_idle) || matches!(phase, Phase::ClosingBy(_));
        Some(if is_busy { BUSY_WAIT } else { calm_wait })
    }

    /// The failed producer takes no more records, and has reported all that it had, so order is kept.
    fn replace_producer(&mut self) {
        self.may_replace_at = Instant::now() + REPLACEMENT_GAP;
        match Producer::new(&self.pipeline.settings.properties) {
            Ok(producer) => {
                let old = self.pipeline.gate.lock().sender.replace(Sender::new(Arc::clone(&producer)));
                drop(old);
                (self.producer, self.has_failed) = (producer, false);
            }
            Err(error) => tracing::error!(%error, "cannot make a new producer; sends fail until that works"),
        }
    }
}
