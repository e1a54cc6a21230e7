//! The thread that takes librdkafka's reports. It also has a producer made when sends wait for one, discards one that
//! has failed, and sees a close through.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use super::SendResult;
use super::callbacks::Job;
use super::in_flight::{InFlightSends, Place, REVIEW_INTERVAL};
use super::pending::{AfterSend, Outcome, Pending, log_unobserved};
use super::pipeline::{Gate, Phase, Pipeline};
use super::pool::Pool;
use super::waiting::{Connecting, WaitingSend};
use crate::client::rdkafka::producer::{Producer, Reports, Sender};
use crate::error::{SendError, Unsent};
use crate::record::TopicName;

/// How often to look round while nothing is due. Reports, errors and a close all wake the thread sooner.
const IDLE_WAIT: Duration = Duration::from_secs(1);

/// How often to look round during a close or after a fatal error.
const BUSY_WAIT: Duration = Duration::from_millis(2);

/// How long past its deadline a close waits for the sends that it has failed, and for their callbacks.
const PURGE_GRACE: Duration = Duration::from_millis(150);

/// The least time between two replacements, for an error that every new producer meets. Sends fail meanwhile.
const REPLACEMENT_GAP: Duration = Duration::from_secs(1);

struct Reporter<'a> {
    pipeline: &'a Arc<Pipeline>,
    may_replace_at: Instant,
    next_review: Instant,
    /// Failures since a close began, by topic.
    unsent: BTreeMap<TopicName, u64>,
    resolved: Resolved,
}

/// What is left to do for the sends that have just had their results.
#[derive(Default)]
struct Resolved {
    places: Vec<Place>,
    over: Vec<Arc<Pending>>,
    /// The records of one batch fail for one reason, so one line of the log does for them all.
    unobserved: Option<(SendError, u64)>,
}

pub(super) fn run(pipeline: &Arc<Pipeline>) {
    let (unsent, resolved) = Default::default();
    let (may_replace_at, next_review) = (Instant::now(), Instant::now());
    let mut reporter = Reporter { pipeline, may_replace_at, next_review, unsent, resolved };
    while let Some(producer) = reporter.next_producer() {
        reporter.serve(&producer);
    }
    pipeline.callbacks.end();
    pipeline.gate.lock().is_served = false;
}

impl Resolved {
    #[inline]
    fn add(&mut self, pending: Arc<Pending>, outcome: Outcome, jobs: &mut Vec<Job>) {
        let (after_send, place) = (pending.resolve(outcome), pending.place);
        if pending.is_light() {
            self.over.push(pending);
        }
        match after_send {
            AfterSend::Run(callback, outcome) => return jobs.push(Job { callback, outcome, place }),
            AfterSend::Unobserved(error) => self.unobserved.get_or_insert((error, 0)).1 += 1,
            AfterSend::Nothing => {}
        }
        self.places.push(place);
    }
}

impl<'a> Reporter<'a> {
    /// Waits until sends need a producer and one has connected. Returns `None` when the work is over.
    fn next_producer(&mut self) -> Option<Arc<Producer<Pending>>> {
        let (pipeline, mut connecting) = (self.pipeline, None);
        let patience = pipeline.settings.properties.get("delivery.timeout.ms").and_then(|ms| ms.parse().ok());
        // To librdkafka, 0 means no timeout.
        let patience = patience.filter(|ms| *ms > 0).map_or(Duration::MAX, Duration::from_millis);
        loop {
            let mut gate = pipeline.gate.lock();
            if let Some(sender) = &gate.sender {
                return Some(Arc::clone(sender.producer()));
            }
            self.review_pace(&mut gate.in_flight);
            let failures = if gate.waiting.is_empty() {
                connecting = None;
                self.finish_close(&gate);
                match gate.phase {
                    Phase::Open => pipeline.changed.wait(&mut gate),
                    Phase::ClosingBy(_) if pipeline.closed.borrow().is_none() => {
                        pipeline.changed.wait_for(&mut gate, BUSY_WAIT);
                    }
                    _ => return None,
                }
                continue;
            } else if matches!(gate.phase, Phase::ClosingBy(deadline) if Instant::now() >= deadline) {
                fail_all(&mut gate, &"the template was closed before a broker confirmed it")
            } else {
                let connecting =
                    connecting.get_or_insert_with(|| Connecting::start(&pipeline.settings.properties));
                match MutexGuard::unlocked(&mut gate, || connecting.wait(REVIEW_INTERVAL)) {
                    Some(Ok(producer)) => hand_over(&mut gate, producer),
                    Some(Err(error)) => {
                        fail_all(&mut gate, &format_args!("no producer can be made: {error}"))
                    }
                    None => {
                        let expired = gate.waiting.partition_point(|send| send.age() >= patience);
                        gate.waiting.drain(..expired).map(WaitingSend::time_out).collect()
                    }
                }
            };
            let must_hurry = gate.sender.is_some() && gate.in_flight.is_flushing();
            if gate.waiting.is_empty() {
                connecting = None;
            }
            drop(gate);
            self.fail(failures);
            if must_hurry {
                pipeline.cut_lingering_short();
            }
        }
    }

    /// Takes the reports of a producer until it has failed or the work is over, and then takes it out of use.
    fn serve(&mut self, producer: &Producer<Pending>) {
        let (mut wait, mut has_failed) = (Duration::ZERO, false);
        loop {
            let reported = producer.poll(wait).map(|reports| self.resolve(producer, reports));
            // While reports flow and nothing else is going on, there is nothing to look at.
            if reported == Some(Phase::Open) && !has_failed && !is_doomed(producer) {
                continue;
            }
            // A transactional producer that has failed is for its pool to discard.
            if !has_failed
                && !producer.is_transactional()
                && let Some(reason) = producer.fatal_error()
            {
                tracing::error!(
                    reason,
                    "the producer has failed; its unconfirmed sends fail, and a later send gets a new one"
                );
                has_failed = true;
            }
            match self.look_round(producer, has_failed) {
                Some(next) => wait = next,
                None => return,
            }
        }
    }

    fn resolve(&mut self, producer: &Producer<Pending>, reports: Reports<'_, Pending>) -> Phase {
        let mut failed = 0;
        let reported = self.pipeline.callbacks.extend(|jobs| {
            reports.for_each(|topic, pending, result| {
                if let Err(error) = &result {
                    failed += 1;
                    // The sends that a failure has purged may be reported before it.
                    if producer.was_refused() {
                        self.pipeline.first_failure.lock().get_or_insert_with(|| error.clone());
                    }
                }
                self.resolved.add(
                    pending,
                    result.map(|written| SendResult::new(topic.clone(), written)),
                    jobs,
                );
            })
        });
        let mut gate = self.release();
        let is_closing = matches!(gate.phase, Phase::ClosingBy(_));
        if let (Some(reported), Some(sender)) = (reported, &mut gate.sender) {
            if failed > 0 && is_closing {
                *self.unsent.entry(reported.topic.clone()).or_default() += failed;
            }
            sender.note_reported(reported);
        }
        gate.phase
    }

    /// Resolves sends that librdkafka never took.
    fn fail(&mut self, failures: Vec<(WaitingSend, SendError)>) {
        let is_closing = matches!(self.pipeline.gate.lock().phase, Phase::ClosingBy(_));
        self.pipeline.callbacks.extend(|jobs| {
            for (send, error) in failures {
                if is_closing {
                    *self.unsent.entry(send.topic().clone()).or_default() += 1;
                }
                self.resolved.add(send.pending, Err(error), jobs);
            }
        });
        drop(self.release());
    }

    /// Takes the sends that have been resolved off the count of sends in flight, and returns the gate still locked.
    fn release(&mut self) -> MutexGuard<'a, Gate> {
        if let Some((error, records)) = self.resolved.unobserved.take() {
            log_unobserved(&error, records);
        }
        let mut gate = self.pipeline.gate.lock();
        self.review_pace(&mut gate.in_flight);
        gate.in_flight.release(&self.resolved.places);
        self.resolved.places.clear();
        gate.pending_pool.add(&mut self.resolved.over);
        gate
    }

    fn review_pace(&mut self, in_flight: &mut InFlightSends) {
        let now = Instant::now();
        if now >= self.next_review {
            in_flight.review_pace();
            self.next_review = now + REVIEW_INTERVAL;
        }
    }

    /// Does what is due. Returns how long to wait for the next report, or `None` once the producer is out of use.
    fn look_round(&mut self, producer: &Producer<Pending>, has_failed: bool) -> Option<Duration> {
        let mut gate = self.pipeline.gate.lock();
        self.review_pace(&mut gate.in_flight);
        let calm_wait = if gate.in_flight.is_pacing() { REVIEW_INTERVAL } else { IDLE_WAIT };
        if gate.in_flight.is_empty() {
            gate.pending_pool = Pool::default();
        }
        self.finish_close(&gate);
        let (phase, is_idle, now) = (gate.phase, gate.sender.as_ref()?.is_idle(), Instant::now());
        let is_spent = match phase {
            Phase::Open => has_failed && now >= self.may_replace_at,
            Phase::Abandoned => true,
            Phase::ClosingBy(_) => self.pipeline.closed.borrow().is_some(),
        };
        // The producer has reported all that it had, so the sends of the next one keep their order.
        if is_spent && is_idle {
            self.may_replace_at = now + REPLACEMENT_GAP;
            gate.sender = None;
            return None;
        }
        drop(gate);

        let is_overdue = matches!(phase, Phase::ClosingBy(deadline) if now >= deadline);
        let (is_finished, is_doomed) = (is_overdue || has_failed, is_doomed(producer));
        if !is_idle && (is_finished || is_doomed) {
            producer.purge(is_finished);
        }
        let is_busy = has_failed || (is_doomed && !is_idle) || matches!(phase, Phase::ClosingBy(_));
        Some(if is_busy { BUSY_WAIT } else { calm_wait })
    }

    /// Tells a close what was not sent, once every send is over or its time has run out.
    fn finish_close(&mut self, gate: &Gate) {
        let Phase::ClosingBy(deadline) = gate.phase else { return };
        let is_over = gate.in_flight.is_empty() || deadline.elapsed() >= PURGE_GRACE;
        if is_over && self.pipeline.closed.borrow().is_none() {
            for Unsent { topic, records } in gate.unreported() {
                *self.unsent.entry(topic).or_default() += records;
            }
            let unsent = std::mem::take(&mut self.unsent).into_iter();
            let unsent = unsent.map(|(topic, records)| Unsent { topic, records });
            self.pipeline.closed.send_replace(Some(unsent.collect()));
        }
    }
}

/// Puts a new producer to use, and gives it the sends that have waited. Returns those that it refuses.
fn hand_over(gate: &mut Gate, producer: Arc<Producer<Pending>>) -> Vec<(WaitingSend, SendError)> {
    let (sender, waiting) = (gate.sender.insert(Sender::new(producer)), std::mem::take(&mut gate.waiting));
    waiting.into_iter().filter_map(|send| send.give_to(sender).err().map(|error| (send, error))).collect()
}

fn fail_all(gate: &mut Gate, reason: &dyn Display) -> Vec<(WaitingSend, SendError)> {
    let waiting = std::mem::take(&mut gate.waiting);
    waiting.into_iter().map(|send| (send.failure(reason), send)).map(|(error, send)| (send, error)).collect()
}

/// Whether a send has failed the open transaction. librdkafka then purges its queue only once, and a batch that
/// comes back to it for a retry would stay there until it timed out.
fn is_doomed(producer: &Producer<Pending>) -> bool {
    producer.is_transactional() && producer.was_refused()
}
