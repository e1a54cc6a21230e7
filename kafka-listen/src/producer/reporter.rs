//! The thread that takes delivery reports and resolves their sends. It also has a producer made when sends wait for
//! one, discards a producer that has failed, and finishes a close.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use super::future::{AfterSend, LOOKAHEAD, PendingSend, Pool, log_unobserved};
use super::in_flight::{InFlightSends, REVIEW_INTERVAL, SendEntry};
use super::pipeline::{Pipeline, PipelinePhase, PipelineState, SharedProducer, WaitingSend, not_sent};
use crate::client::cache::prefetch;
use crate::client::producer::{Outgoing, SendOutcome};
use crate::client::thread::spawn;
use crate::error::{Error, SendError, Unsent};
use crate::record::TopicName;

/// How long a poll waits while nothing is due. Reports, errors and a close all end it sooner.
const IDLE_WAIT: Duration = Duration::from_secs(1);

/// How long a poll waits during a close or after a fatal error.
const BUSY_WAIT: Duration = Duration::from_millis(2);

/// How long past its deadline a close waits for the sends that it has failed, and for their callbacks.
const PURGE_GRACE: Duration = Duration::from_millis(150);

/// The least time between two replacements, for an error that every new producer meets. Sends fail meanwhile.
const REPLACEMENT_GAP: Duration = Duration::from_secs(1);

struct Reporter<'a> {
    pipeline: &'a Pipeline,
    may_replace_at: Instant,
    next_review: Instant,
    /// How many sends have failed since a close began, by topic.
    unsent: BTreeMap<TopicName, u64>,
    /// The sends that are to be resolved next.
    reports: Vec<(Arc<PendingSend>, SendOutcome)>,
    /// `resolve` fills and empties these two. They are kept for their memory.
    ended: Vec<SendEntry>,
    reusable: Vec<Arc<PendingSend>>,
}

pub(super) fn run(pipeline: &Pipeline) {
    let (unsent, reports, ended, reusable) = Default::default();
    let (may_replace_at, next_review) = (Instant::now(), Instant::now());
    let mut reporter = Reporter { pipeline, may_replace_at, next_review, unsent, reports, ended, reusable };
    while let Some(producer) = reporter.next_producer() {
        reporter.serve(&producer);
    }
    pipeline.change_callbacks(|queue| queue.has_ended = true);
    pipeline.state.lock().has_threads = false;
}

impl<'a> Reporter<'a> {
    /// Takes the reports of a producer until it has failed or the pipeline ends, and then takes it out of use.
    fn serve(&mut self, producer: &SharedProducer) {
        // A transactional producer that has failed is discarded by its pool.
        let is_replaceable = self.pipeline.settings.properties.get("transactional.id").is_none();
        let (mut wait, mut has_failed) = (Duration::ZERO, false);
        loop {
            if let Some(topic) = producer.poll(wait, &mut self.reports) {
                let records = self.reports.len() as u64;
                let (mut state, failed) = self.resolve();
                self.count_unsent(&state, &topic, failed);
                state.producer.iter_mut().for_each(|(_, sender)| sender.note_reported(&topic, records));
                if state.phase == PipelinePhase::Open && !has_failed {
                    continue;
                }
            }
            if !has_failed
                && is_replaceable
                && let Some(reason) = producer.fatal_error()
            {
                tracing::error!(
                    reason,
                    "the producer has failed; its unconfirmed sends fail, and a later send gets a new one"
                );
                has_failed = true;
            }
            let Some(next_wait) = self.maintain(producer, has_failed) else { return };
            wait = next_wait;
        }
    }

    /// Gives each send in `reports` its result. Returns the pipeline's state, locked, and how many of the sends failed.
    fn resolve(&mut self) -> (MutexGuard<'a, PipelineState>, u64) {
        // The records of one batch fail for one reason, so one line of the log covers them all.
        let (mut failed, mut unobserved) = (0, None);
        self.pipeline.change_callbacks(|queue| {
            let mut reports = self.reports.drain(..);
            while let Some((pending, outcome)) = reports.next() {
                reports.as_slice().get(LOOKAHEAD).inspect(|(soon, _)| prefetch(soon));
                failed += u64::from(outcome.is_err());
                match pending.resolve(outcome) {
                    AfterSend::Run(callback, outcome) => queue.jobs.push((callback, outcome, pending.entry)),
                    AfterSend::Nothing => self.ended.push(pending.entry),
                    AfterSend::Unobserved(error) => {
                        unobserved.get_or_insert((error, 0)).1 += 1;
                        self.ended.push(pending.entry);
                    }
                }
                self.reusable.extend(Some(pending).filter(|pending| pending.is_reusable()));
            }
        });
        unobserved.inspect(|(error, records)| log_unobserved(error, *records));
        let mut state = self.pipeline.state.lock();
        self.review_pace(&mut state.in_flight);
        state.in_flight.release(&self.ended);
        self.ended.clear();
        state.pool.add(&mut self.reusable);
        (state, failed)
    }

    /// Does what is due between two polls. Returns how long the next may wait, or `None` if the producer is out of use.
    fn maintain(&mut self, producer: &SharedProducer, has_failed: bool) -> Option<Duration> {
        let mut state = self.pipeline.state.lock();
        self.review_pace(&mut state.in_flight);
        if state.in_flight.is_empty() {
            state.pool = Pool::default();
        }
        self.finish_close(&state);
        let (is_idle, now) = (state.producer.as_ref()?.1.unreported().is_empty(), Instant::now());
        let (is_retired, must_purge, is_busy) = match state.phase {
            PipelinePhase::Open => (has_failed && now >= self.may_replace_at, has_failed, has_failed),
            PipelinePhase::Abandoned => (true, has_failed, has_failed),
            PipelinePhase::ClosingBy(deadline) => {
                (self.pipeline.closed.borrow().is_some(), has_failed || now >= deadline, true)
            }
        };
        // A producer goes only when it has reported all its records, so that sends to the next one stay in order.
        if is_retired && is_idle {
            self.may_replace_at = now + REPLACEMENT_GAP;
            state.producer = None;
            return None;
        }
        let calm_wait = if state.in_flight.is_pacing() { REVIEW_INTERVAL } else { IDLE_WAIT };
        drop(state);
        if must_purge && !is_idle {
            producer.purge();
        }
        Some(if is_busy { BUSY_WAIT } else { calm_wait })
    }

    /// Waits until sends need a producer and one has connected. Returns `None` when the pipeline ends.
    fn next_producer(&mut self) -> Option<SharedProducer> {
        let (pipeline, mut connecting) = (self.pipeline, None);
        let timeout = pipeline.settings.properties.get("delivery.timeout.ms").and_then(|ms| ms.parse().ok());
        // A timeout of 0 means none.
        let timeout = timeout.filter(|ms| *ms > 0).map_or(Duration::MAX, Duration::from_millis);
        loop {
            let mut state = pipeline.state.lock();
            if let Some((producer, _)) = &state.producer {
                return Some(Arc::clone(producer));
            }
            self.review_pace(&mut state.in_flight);
            if state.waiting.is_empty() {
                connecting = None;
                self.finish_close(&state);
                match state.phase {
                    PipelinePhase::Open => pipeline.changed.wait(&mut state),
                    PipelinePhase::ClosingBy(_) if pipeline.closed.borrow().is_none() => {
                        pipeline.changed.wait_for(&mut state, BUSY_WAIT);
                    }
                    _ => return None,
                }
                continue;
            }
            if matches!(state.phase, PipelinePhase::ClosingBy(deadline) if Instant::now() >= deadline) {
                self.fail_waiting(&mut state, "the template was closed before a broker confirmed it");
            } else {
                let made = connecting.get_or_insert_with(|| start_connecting(pipeline));
                match MutexGuard::unlocked(&mut state, || made.recv_timeout(REVIEW_INTERVAL).ok().flatten()) {
                    Some(Ok(producer)) => self.hand_over(&mut state, producer),
                    Some(Err(error)) => {
                        self.fail_waiting(&mut state, &format!("no producer can be made: {error}"))
                    }
                    None => {
                        let expired = state.waiting.partition_point(|send| send.made_at.elapsed() >= timeout);
                        for send in state.waiting.drain(..expired).collect::<Vec<_>>() {
                            let topic = send.record.topic.clone();
                            self.fail(&state, send, SendError::TimedOut { topic, possibly_written: false });
                        }
                    }
                }
            }
            if state.waiting.is_empty() {
                connecting = None;
            }
            let must_flush = state.producer.is_some() && state.in_flight.is_flushing();
            drop(state);
            drop(self.resolve());
            if must_flush {
                pipeline.flush();
            }
        }
    }

    /// Puts a new producer to use, and gives it the sends that have waited.
    fn hand_over(&mut self, state: &mut PipelineState, producer: SharedProducer) {
        let mut sender = Arc::clone(&producer).sender();
        for send in std::mem::take(&mut state.waiting) {
            if let Err(error) = sender.send(&Outgoing::of(&send.record), Arc::clone(&send.pending)) {
                self.fail(state, send, error);
            }
        }
        state.producer = Some((producer, sender));
    }

    fn fail_waiting(&mut self, state: &mut PipelineState, reason: &str) {
        for send in std::mem::take(&mut state.waiting) {
            let error = not_sent(&send.record.topic, reason);
            self.fail(state, send, error);
        }
    }

    /// Has the next `resolve` fail a send that no producer has taken.
    fn fail(&mut self, state: &PipelineState, send: WaitingSend, error: SendError) {
        self.count_unsent(state, &send.record.topic, 1);
        self.reports.push((send.pending, Err(error)));
    }

    fn count_unsent(&mut self, state: &PipelineState, topic: &TopicName, failed: u64) {
        if failed > 0 && matches!(state.phase, PipelinePhase::ClosingBy(_)) {
            *self.unsent.entry(topic.clone()).or_default() += failed;
        }
    }

    fn review_pace(&mut self, in_flight: &mut InFlightSends) {
        let now = Instant::now();
        if now >= self.next_review {
            in_flight.review_pace();
            self.next_review = now + REVIEW_INTERVAL;
        }
    }

    /// Tells a close what was not sent, once every send has ended or its time has run out.
    fn finish_close(&mut self, state: &PipelineState) {
        let PipelinePhase::ClosingBy(deadline) = state.phase else { return };
        let is_over = state.in_flight.is_empty() || deadline.elapsed() >= PURGE_GRACE;
        if is_over && self.pipeline.closed.borrow().is_none() {
            state.unreported().iter().for_each(|(topic, records)| self.count_unsent(state, topic, *records));
            let unsent = std::mem::take(&mut self.unsent).into_iter();
            let unsent = unsent.map(|(topic, records)| Unsent { topic, records });
            self.pipeline.closed.send_replace(Some(unsent.collect()));
        }
    }
}

/// Makes and connects a producer on a thread of its own. That thread sends `None` after each attempt that fails, and
/// gives up once the receiver is gone.
fn start_connecting(pipeline: &Pipeline) -> mpsc::Receiver<Option<Result<SharedProducer, Error>>> {
    let (factory, properties) = (Arc::clone(&pipeline.factory), pipeline.settings.properties.clone());
    let (reply, made) = mpsc::channel();
    let threads_reply = reply.clone();
    let started = spawn("kafka-connect", move || {
        // The client logs why a connection fails, and each send has its own timeout.
        let connect =
            |it: &SharedProducer| while it.connect().is_err() && threads_reply.send(None).is_ok() {};
        drop(threads_reply.send(Some(factory.create(&properties).inspect(connect).map_err(Error::from))));
    });
    if let Err(error) = started {
        drop(reply.send(Some(Err(error))));
    }
    made
}
