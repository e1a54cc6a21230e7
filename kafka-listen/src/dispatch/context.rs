//! What all the parts of one listener share. It outlives the listener's stops and starts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore, mpsc, watch};

use crate::admin::Admin;
use crate::codec::States;
use crate::config::{KafkaConfig, ListenerSettings, OnFailure, Ordering};
use crate::error::Error;
use crate::handler::{ErasedHandler, Failure, FailureKind, HandlerInterceptor};
use crate::health::{ProblemKind, Problems};
use crate::listener::Listener;
use crate::policy::record_slice::RecordSlice;
use crate::policy::retry::RetryRules;
use crate::policy::schedule::Rules;
use crate::policy::work::{Fault, Tries};
use crate::producer::KafkaTemplate;
use crate::record::RawRecord;
use crate::recovery::{self, Recovery};
use crate::telemetry::ListenerTelemetry;

/// A due time that lies this far beyond the longest delay comes from a wrong clock, and is ignored.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);

/// The most records in one transaction of a single-record handler. One failure can redeliver all of them.
const RECORDS_PER_TRANSACTION: usize = 20_000;

/// The default concurrency of a transactional listener. Each open transaction needs a producer to itself.
const OPEN_TRANSACTIONS: usize = 8;

/// A commit or a join has to wait for any rebalance, so it gets at least this long, whatever `stuck_after` is.
const LEAST_PATIENCE: Duration = Duration::from_secs(5);

/// What an app gives each of its listeners.
#[derive(Clone)]
pub(crate) struct Services {
    pub(crate) config: Arc<KafkaConfig>,
    pub(crate) states: States,
    pub(crate) template: KafkaTemplate,
    pub(crate) admin: Admin,
    pub(crate) interceptors: Vec<Arc<dyn HandlerInterceptor>>,
    pub(crate) stopping: watch::Receiver<bool>,
    pub(crate) failures: mpsc::UnboundedSender<ListenerFailure>,
}

/// Tells the app that a listener has stopped by itself.
pub(crate) struct ListenerFailure {
    pub(crate) listener: String,
    pub(crate) kind: ProblemKind,
    pub(crate) reason: String,
}

pub(crate) struct Context {
    pub(crate) id: String,
    pub(crate) settings: ListenerSettings,
    pub(crate) listener: Listener,
    /// The listener's handler, inside all its interceptors.
    pub(crate) handler: ErasedHandler,
    pub(crate) app: Services,
    pub(crate) recovery: Recovery,
    /// Keeps the user's recoverer to the listener's concurrency.
    pub(crate) recoverer_turns: Semaphore,
    pub(crate) problems: Problems,
    pub(crate) telemetry: ListenerTelemetry,
    pub(crate) runtime: Handle,
    /// Asks the topic watcher to refresh metadata before its interval is over.
    pub(crate) refresh_now: Notify,
    /// Like `refresh_now`, but also skips the minimum pause between two refreshes.
    pub(crate) refresh_at_once: Notify,
    paused: AtomicBool,
}

impl Context {
    pub(crate) fn new(listener: Listener, settings: ListenerSettings, services: &Services) -> Self {
        let Services { config, template, admin, interceptors, .. } = services;
        let handler = listener.intercepted_handler(interceptors);
        Self {
            id: listener.id().to_owned(),
            telemetry: ListenerTelemetry::new(listener.id(), &settings.group, handler.needs().batch),
            handler,
            problems: Problems::new(listener.id()),
            listener,
            app: services.clone(),
            recovery: Recovery::new(template.clone(), admin.clone(), Arc::clone(config), &settings),
            recoverer_turns: Semaphore::new(
                settings.concurrency.unwrap_or(usize::MAX).min(Semaphore::MAX_PERMITS),
            ),
            settings,
            runtime: Handle::current(),
            refresh_now: Notify::new(),
            refresh_at_once: Notify::new(),
            paused: AtomicBool::new(false),
        }
    }

    pub(crate) fn rules(&self) -> Rules {
        let settings = &self.settings;
        Rules {
            ordering: settings.ordering,
            batch: match (self.handler.needs().batch, settings.transactional) {
                (true, _) => Some((settings.batch_max, settings.batch_wait)),
                (false, true) => Some((RECORDS_PER_TRANSACTION, Duration::ZERO)),
                (false, false) => None,
            },
            retry: RetryRules {
                attempts: settings.attempts,
                backoff: settings.backoff,
                max_backoff: settings.max_backoff,
                longest_nack: settings.max_retry_delay,
                retry_topics: settings.retry_topics.len(),
                forever: self.ends_with(OnFailure::RetryForever),
            },
        }
    }

    /// Whether `on_failure` applies after a record's last attempt. It never does if the listener has a recoverer.
    pub(crate) fn ends_with(&self, on_failure: OnFailure) -> bool {
        self.listener.recoverer.is_none() && self.settings.on_failure == on_failure
    }

    /// The most handler calls at once. Under partition order, the lanes keep it to one per partition.
    pub(crate) fn concurrency(&self) -> usize {
        self.settings.concurrency.unwrap_or(if self.settings.transactional {
            OPEN_TRANSACTIONS
        } else {
            usize::MAX
        })
    }

    /// Whether a record can be settled while an earlier one of its partition is not.
    pub(crate) fn settles_out_of_order(&self) -> bool {
        let needs = self.handler.needs();
        self.settings.ordering != Ordering::Partition
            || needs.manual
            || (needs.batch && self.listener.filter.is_some())
    }

    /// How long a commit or a join may make no progress before health reports a problem.
    pub(crate) fn patience(&self) -> Duration {
        self.settings.stuck_after.max(LEAST_PATIENCE)
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.paused.load(SeqCst)
    }

    pub(crate) fn set_paused(&self, paused: bool) {
        self.paused.store(paused, SeqCst);
    }

    /// How many calls have failed for a record, on this topic and on the topics that it came through.
    pub(crate) fn attempts_made(&self, record: RawRecord<'_>, hops: usize, tries: Tries) -> u32 {
        tries.calls.saturating_add(if hops > 0 { recovery::attempts_made(record) } else { 0 })
    }

    /// How long a record on a retry topic has still to wait, if at all.
    pub(crate) fn time_until_due(&self, record: RawRecord<'_>, now: SystemTime) -> Option<Duration> {
        let wait =
            recovery::due(record).filter(|_| self.recovery.is_our_retry(record))?.duration_since(now).ok()?;
        let longest = self.settings.retry_topics.iter().max()?.saturating_add(CLOCK_SKEW);
        (!wait.is_zero() && wait <= longest).then_some(wait)
    }

    pub(crate) fn log_fault(&self, first: &RecordSlice, hops: usize, tries: Tries, fault: &Fault<Failure>) {
        let culprit = fault.culprit.and_then(|offset| first.find(offset));
        let record = culprit.as_ref().unwrap_or(first).get(0);
        let (topic, partition, offset) =
            (record.topic(), record.partition(), fault.culprit.unwrap_or(record.offset()));
        let attempt = self.attempts_made(record, hops, tries).saturating_add(1);
        // Debug-formatted, because an error may quote the record.
        let error = fault.cause.to_string();
        if fault.cause.kind() == FailureKind::Nack {
            tracing::debug!(listener = self.id, %topic, partition, offset, attempt, "nacked");
        } else {
            tracing::warn!(listener = self.id, %topic, partition, offset, attempt, ?error, "the handler failed");
        }
    }

    pub(crate) fn report_outage(&self, in_outage: bool) {
        if in_outage {
            let message = format!(
                "record after record has used up its attempts, so at most one is given up on each {} until one succeeds",
                humantime::format_duration(self.settings.max_backoff)
            );
            self.problems.raise(ProblemKind::Outage, "", message);
        } else {
            tracing::info!(listener = self.id, "records are succeeding again");
            self.problems.withdraw(ProblemKind::Outage, "");
        }
    }

    pub(crate) fn fatal_error(&self) -> Option<Error> {
        let fatal = self.problems.list().into_iter().find(|problem| problem.kind == ProblemKind::Fatal)?;
        Some(Error::ListenerFailed { listener: self.id.clone(), reason: fatal.message })
    }
}
