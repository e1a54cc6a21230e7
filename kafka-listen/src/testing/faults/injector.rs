//! Intercepts every handler of one run: starts faults as records pass, and delivers records again.
//!
//! It does nothing that production could not, so a handler that fails here could fail there.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use broker_sim::Cluster;
use fastrand::Rng;
use parking_lot::Mutex;

use super::strike::{FaultKind, strike};
use crate::client::thread::{on_thread, spawn};
use crate::config::ListenerSettings;
use crate::config::observer::Observer;
use crate::error::{Error, SendError};
use crate::handler::{Call, Failure, HandlerInterceptor, Next};
use crate::health::ListenerState;
use crate::listener::Listener;
use crate::record::TopicPartition;

/// What is to happen in one run.
pub(in crate::testing) struct Plan {
    /// `None` for the run without faults.
    pub(super) seed: Option<u64>,
    /// How many records the scenario handles, which is the range that faults are spread over.
    pub(super) records: usize,
    pub(super) journal: Arc<Mutex<FaultJournal>>,
}

/// What happened in one run.
#[derive(Default)]
pub(super) struct FaultJournal {
    /// Each record counts once for each group that got it.
    pub(super) records: usize,
    pub(super) repeats: usize,
    pub(super) events: Vec<String>,
}

pub(in crate::testing) struct Injector {
    plan: Plan,
    /// Locked for the whole of a strike, and emptied when the run ends.
    cluster: Mutex<Weak<Cluster>>,
    progress: Mutex<RunProgress>,
    /// For a listener with a timeout, a strike runs beside the handler and may outlast it.
    strikes_begun: AtomicUsize,
    strikes_ended: AtomicUsize,
}

/// A group, and a partition that it reads.
type Stream = (String, TopicPartition);

#[derive(Default)]
struct RunProgress {
    /// Whether the handler has succeeded, for each record that it has got.
    seen: HashMap<Stream, HashMap<i64, bool>>,
    /// The lowest offset among those that are new since the last replay.
    replay_from: BTreeMap<Stream, i64>,
    /// How many records come before each strike that is left, the latest first, and the choices that it will make.
    strikes: Vec<(usize, Rng)>,
}

/// What may be done to one listener without costing a record an attempt.
struct Profile {
    group: String,
    is_transactional: bool,
    /// Time that is spent in an interceptor counts against it.
    has_timeout: bool,
    /// A second call within one attempt is just like a second delivery.
    may_call_again: bool,
}

struct FaultInterceptor {
    injector: Weak<Injector>,
    /// By listener id.
    profiles: HashMap<String, Profile>,
}

impl Injector {
    pub(in crate::testing) fn install(plan: Plan, cluster: &Arc<Cluster>, observer: &Observer) -> Arc<Self> {
        let progress = Mutex::new(RunProgress { strikes: schedule(&plan), ..RunProgress::default() });
        let cluster = Mutex::new(Arc::downgrade(cluster));
        let (strikes_begun, strikes_ended) = Default::default();
        let injector = Arc::new(Self { plan, cluster, progress, strikes_begun, strikes_ended });
        let weak = Arc::downgrade(&injector);
        observer.apps.make_interceptor.get_or_init(|| {
            Box::new(move |listeners, settings| {
                let profiles = listeners.iter().zip(settings).map(profile).collect();
                Arc::new(FaultInterceptor { injector: weak.clone(), profiles })
            })
        });
        injector
    }

    /// Waits for a strike that is under way, and allows no more.
    pub(in crate::testing) fn end(&self) {
        let cluster = std::mem::take(&mut *self.cluster.lock());
        cluster.upgrade().inspect(|cluster| cluster.clear_request_faults());
    }

    /// Returns a check of whether any strike has been under way since this call.
    pub(in crate::testing) fn watch_strikes(&self) -> impl FnOnce() -> bool {
        let ended = self.strikes_ended.load(SeqCst);
        move || self.strikes_begun.load(SeqCst) > ended
    }

    /// Rewinds listeners that have settled, as a crash before their commits would. Says whether there was one.
    pub(in crate::testing) async fn replay(&self, observer: &Observer) -> bool {
        let (streams, mut has_rewound) = (std::mem::take(&mut self.progress.lock().replay_from), false);
        for app in observer.apps.all() {
            for listener in app.health().listeners.iter().filter(|it| it.state == ListenerState::Running) {
                for held in &listener.partitions {
                    let stream = (listener.group.clone(), TopicPartition::new(&held.topic, held.partition));
                    let Some(&offset) = streams.get(&stream) else { continue };
                    // It fails if retention has removed the record, which then cannot come again.
                    if app.seek(&listener.id, &held.topic, held.partition, offset).await.is_ok() {
                        self.note(&stream, offset, "rewound to here, once all had settled");
                        has_rewound = true;
                    }
                }
            }
        }
        has_rewound
    }

    /// What a replay has sent down a chain is itself a repeat, and is not replayed in its turn.
    pub(in crate::testing) fn forget_progress(&self) {
        self.progress.lock().replay_from.clear();
    }

    fn fault(&self) -> Option<FaultKind> {
        self.plan.seed.map(FaultKind::of)
    }

    /// Takes note of a call's records, and returns the choices of the strikes that are due.
    fn arrive(&self, stream: &Stream, call: &Call, profile: &Profile) -> Vec<Rng> {
        let (mut progress, mut journal) = (self.progress.lock(), self.plan.journal.lock());
        let RunProgress { seen, replay_from, strikes } = &mut *progress;
        let seen = seen.entry(stream.clone()).or_default();
        for offset in call.records().map(|record| record.offset()) {
            if let Some(has_succeeded) = seen.get(&offset) {
                journal.repeats += usize::from(*has_succeeded);
                continue;
            }
            seen.insert(offset, false);
            journal.records += 1;
            // What a transaction has committed never comes again.
            if self.fault() == Some(FaultKind::Redelivery) && !profile.is_transactional {
                let from = replay_from.entry(stream.clone()).or_insert(offset);
                *from = offset.min(*from);
            }
        }
        let due = std::iter::from_fn(|| strikes.pop_if(|(before, _)| *before < journal.records));
        due.map(|(_, choices)| choices).collect()
    }

    /// Says whether this is the first success for any of the call's records.
    fn succeed(&self, stream: &Stream, call: &Call) -> bool {
        let mut progress = self.progress.lock();
        let seen = progress.seen.entry(stream.clone()).or_default();
        call.records().filter(|record| seen.insert(record.offset(), true) != Some(true)).count() > 0
    }

    fn strike(&self, choices: Rng, stream: &Stream, offset: i64) {
        let cluster = self.cluster.lock();
        if let Some((cluster, fault)) = cluster.upgrade().zip(self.fault()) {
            // The scenario's own faults, or an earlier one of ours, may have got there first.
            let done = strike(&cluster, fault, choices, &stream.0, &stream.1);
            self.note(stream, offset, &done.unwrap_or_else(|error| format!("skipped a fault: {error}")));
        }
        self.strikes_ended.fetch_add(1, SeqCst);
    }

    fn note(&self, (group, name): &Stream, offset: i64, what: &str) {
        self.plan.journal.lock().events.push(format!("group `{group}`, offset {offset} of {name}: {what}"));
    }
}

#[async_trait]
impl HandlerInterceptor for FaultInterceptor {
    async fn intercept(&self, call: &Call, next: Next<'_>) -> Result<(), Failure> {
        let Some(injector) = self.injector.upgrade() else { return next.run().await };
        let (profile, offset) = (&self.profiles[next.listener()], call.record().offset());
        let stream = (profile.group.clone(), TopicPartition::new(call.topic(), call.record().partition()));

        for choices in injector.arrive(&stream, call, profile) {
            injector.strikes_begun.fetch_add(1, SeqCst);
            let (injector, stream) = (Arc::clone(&injector), stream.clone());
            let strike = move || injector.strike(choices, &stream, offset);
            let started = match profile.has_timeout {
                true => spawn("kafka-fault", strike),
                false => {
                    on_thread(|_| {
                        strike();
                        Ok(())
                    })
                    .await
                }
            };
            started.map_err(Failure::new)?;
        }
        next.run().await?;
        if !injector.succeed(&stream, call) || injector.fault() != Some(FaultKind::Redelivery) {
            return Ok(());
        }

        if profile.is_transactional {
            injector.note(&stream, offset, "aborted its transaction after the handler had returned");
            // A nested transaction that fails aborts the one around it. The error is of no interest.
            let _: Result<(), Error> =
                call.template().transaction(async |_| Err(SendError::Closed.into())).await;
        } else if profile.may_call_again {
            // The count varies, because effects that cancel out in pairs would hide an even one.
            let hash =
                BuildHasherDefault::<DefaultHasher>::new().hash_one((injector.plan.seed, &stream, offset));
            let again = 1 + hash % 2;
            injector.note(&stream, offset, &format!("handled {} times in a row", again + 1));
            for _ in 0..again {
                injector.arrive(&stream, call, profile);
                next.run().await?;
            }
        }
        Ok(())
    }
}

fn profile((listener, settings): (&Listener, &ListenerSettings)) -> (String, Profile) {
    let has_timeout = settings.timeout.is_some();
    let is_manual = listener.intercepted_handler(&[]).needs().manual;
    let profile = Profile {
        group: settings.group.clone(),
        is_transactional: settings.transactional,
        has_timeout,
        // A filter may be what drops repeats, and two acknowledgments of one attempt would get in each other's way.
        may_call_again: !has_timeout && !is_manual && listener.filter.is_none(),
    };
    (listener.id().to_owned(), profile)
}

fn schedule(plan: &Plan) -> Vec<(usize, Rng)> {
    let Some(seed) = plan.seed else { return Vec::new() };
    let mut choices = Rng::with_seed(seed);
    let count = match FaultKind::of(seed) {
        FaultKind::Redelivery => 0,
        FaultKind::Rebalance | FaultKind::LostReplies => choices.usize(1..=3),
        // A second could hit the last replica that is in sync.
        FaultKind::Failover => 1,
    };
    let mut strikes: Vec<_> = (0..count).map(|_| (choices.usize(..plan.records), choices.fork())).collect();
    strikes.sort_by_key(|(before, _)| std::cmp::Reverse(*before));
    strikes.dedup_by_key(|(before, _)| *before);
    strikes
}
