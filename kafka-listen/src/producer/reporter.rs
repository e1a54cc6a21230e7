//! The thread that takes delivery reports and resolves their sends, and that finishes a close.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use super::future::{AfterSend, LOOKAHEAD, PendingSend, Pool, log_unobserved};
use super::in_flight::{InFlightSends, REVIEW_INTERVAL, SendEntry};
use super::pipeline::{Pipeline, PipelinePhase, PipelineState, SharedProducer};
use crate::client::cache::prefetch;
use crate::client::producer::SendOutcome;
use crate::error::Unsent;
use crate::record::TopicName;

/// How long a poll waits while nothing is due. Reports, errors and a close all end it sooner.
const IDLE_WAIT: Duration = Duration::from_secs(1);

/// How long a poll waits during a close.
const BUSY_WAIT: Duration = Duration::from_millis(2);

/// How long past its deadline a close waits for the sends that it has failed, and for their callbacks.
const PURGE_GRACE: Duration = Duration::from_millis(150);

struct Reporter<'a> {
    pipeline: &'a Pipeline,
    next_review: Instant,
    /// How many sends have failed since a close began, by topic.
    unsent: BTreeMap<TopicName, u64>,
    /// The sends that are to be resolved next.
    reports: Vec<(Arc<PendingSend>, SendOutcome)>,
    /// `resolve` fills and empties these two. They are kept for their memory.
    ended: Vec<SendEntry>,
    reusable: Vec<Arc<PendingSend>>,
}

/// Takes the producer's reports until the pipeline ends.
pub(super) fn run(pipeline: &Pipeline, producer: &SharedProducer) {
    let (unsent, reports, ended, reusable) = Default::default();
    let mut reporter = Reporter { pipeline, next_review: Instant::now(), unsent, reports, ended, reusable };
    let mut wait = Duration::ZERO;
    loop {
        if let Some(topic) = producer.poll(wait, &mut reporter.reports) {
            let records = reporter.reports.len() as u64;
            let (mut state, failed) = reporter.resolve();
            reporter.count_unsent(&state, &topic, failed);
            state.producer.iter_mut().for_each(|(_, sender)| sender.note_reported(&topic, records));
            if state.phase == PipelinePhase::Open {
                continue;
            }
        }
        let Some(next_wait) = reporter.maintain(producer) else { break };
        wait = next_wait;
    }
    pipeline.change_callbacks(|queue| queue.has_ended = true);
}

impl<'a> Reporter<'a> {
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

    /// Does what is due between two polls. Returns how long the next may wait, or `None` if the pipeline has ended.
    fn maintain(&mut self, producer: &SharedProducer) -> Option<Duration> {
        let mut state = self.pipeline.state.lock();
        self.review_pace(&mut state.in_flight);
        if state.in_flight.is_empty() {
            state.pool = Pool::default();
        }
        self.finish_close(&state);
        let is_idle = state.phase != PipelinePhase::Open && state.unreported().is_empty();
        let (is_over, must_purge, wait) = match state.phase {
            PipelinePhase::ClosingBy(deadline) => {
                (self.pipeline.closed.borrow().is_some(), Instant::now() >= deadline, BUSY_WAIT)
            }
            phase => {
                let wait = if state.in_flight.is_pacing() { REVIEW_INTERVAL } else { IDLE_WAIT };
                (phase == PipelinePhase::Abandoned, false, wait)
            }
        };
        if is_over && is_idle {
            state.producer = None;
            return None;
        }
        drop(state);
        if must_purge && !is_idle {
            producer.purge();
        }
        Some(wait)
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
