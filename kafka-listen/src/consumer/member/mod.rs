//! One member of the consumer group: a thread that owns a consumer and never waits for a handler.

mod assign;
mod commits;
mod history;
mod hook_task;
#[cfg(feature = "testing")]
mod inspect;
mod intake;
mod partition;
mod properties;
mod report;
mod restart;
mod revoke;
mod transactions;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

pub(super) use self::assign::summary;
use self::commits::Commits;
#[cfg(feature = "testing")]
pub(crate) use self::inspect::{Held, Inspection};
use self::intake::Intake;
use self::partition::Partition;
use super::Phase;
use super::beat::next_beat;
use super::topics::Topics;
use crate::admin::TopicId;
use crate::client::rdkafka::consumer::{Consumer, ConsumerError, ConsumerEvent, Severity};
use crate::config::Properties;
use crate::dispatch::Dispatcher;
use crate::dispatch::context::Context;
use crate::dispatch::panic::catch;
use crate::error::{Error, Uncommitted};
use crate::health::{PartitionHealth, ProblemKind};
use crate::policy::window::Position;
use crate::record::{TopicName, TopicPartition};

/// The longest that the thread sleeps, which keeps `max.poll.interval.ms` far away.
const IDLE_WAKE: Duration = Duration::from_secs(1);

/// How often the thread looks again while it waits for handlers or hooks to end.
const WAIT_STEP: Duration = Duration::from_millis(2);

/// How many of librdkafka's errors are kept to explain a stall. The last often says only that all brokers are down.
const ERRORS_KEPT: usize = 2;

/// What a rebalance may take besides its drains: a heartbeat's interval, lookups and the last commit.
const REBALANCE_MARGIN: Duration = Duration::from_secs(10);

pub(super) enum Command {
    /// What the latest metadata refresh found.
    Topics(Arc<Topics>),
    /// Replies with how many of the partitions this member holds, and so will move. Drops `pending` once they have.
    Seek {
        targets: BTreeMap<TopicPartition, Position>,
        moved: oneshot::Sender<usize>,
        pending: tokio::sync::mpsc::Sender<()>,
    },
    /// Replies whether this member had the record, unsettled.
    Skip { partition: TopicPartition, offset: i64, skipped: oneshot::Sender<bool> },
    #[cfg(feature = "testing")]
    Inspect(oneshot::Sender<Inspection>),
}

/// What a member tells the rest of its listener.
pub(super) struct Status {
    pub(super) phase: watch::Sender<Phase>,
    pub(super) partitions: Mutex<Vec<PartitionHealth>>,
    pub(super) activity: Mutex<Activity>,
    /// Once it is stopping: progress that the broker has not stored.
    pub(super) uncommitted: Mutex<Vec<Uncommitted>>,
}

/// What is needed, besides the partitions' health, to tell whether a member has stalled.
#[derive(Clone)]
pub(super) struct Activity {
    pub(super) reported_at: Instant,
    /// It has no partitions, and its group has not said that it is to have none.
    pub(super) awaits_group: bool,
    /// librdkafka's latest errors, each with when it last came.
    pub(super) errors: VecDeque<(Instant, String)>,
}

impl Status {
    fn publish(&self, partitions: Vec<PartitionHealth>, context: &Context) {
        let mut published = self.partitions.lock();
        context.telemetry.report_partitions(&published, &partitions);
        *published = partitions;
    }
}

#[derive(Clone)]
pub(super) struct MemberHandle {
    commands: Sender<Command>,
    thread: Thread,
    pub(super) status: Arc<Status>,
}

impl MemberHandle {
    /// A member that has ended drops the command, and with it any reply channel.
    pub(super) fn send(&self, command: Command) {
        let _ = self.commands.send(command);
        self.thread.unpark();
    }

    pub(super) async fn reached(&self, phase: Phase) {
        let _ = self.status.phase.subscribe().wait_for(|now| *now >= phase).await;
    }
}

/// Starts member number `index` of a listener. If its consumer cannot be made, the listener fails.
pub(super) fn spawn(
    dispatcher: &Arc<Dispatcher>,
    index: usize,
    topics: &Arc<Topics>,
) -> Result<MemberHandle, Error> {
    let activity = Activity { reported_at: Instant::now(), awaits_group: false, errors: VecDeque::new() };
    let status = Arc::new(Status {
        phase: watch::Sender::new(Phase::Joining),
        partitions: Mutex::default(),
        activity: Mutex::new(activity),
        uncommitted: Mutex::default(),
    });
    #[cfg(feature = "testing")]
    let observed = dispatcher.context.settings.consumer_properties(index).observe_poll_thread();
    let (commands, inbox) = mpsc::channel();
    let (dispatcher, shared_status) = (Arc::clone(dispatcher), Arc::clone(&status));
    let mut next = Some(Handover { inbox, topics: Arc::clone(topics), topic_ids: BTreeMap::new() });
    let body = move || {
        #[cfg(feature = "testing")]
        let _observed = observed;
        dispatcher.stop.watch();
        while let Some(handover) = next.take() {
            let run = || Member::new(&dispatcher, index, &shared_status, handover).map(Member::run);
            match catch(run) {
                Ok(Ok(handover)) => next = handover,
                Ok(Err(error)) => dispatcher.fail(ProblemKind::Fatal, error.to_string()),
                Err(panic) => dispatcher.fail(ProblemKind::Fatal, format!("its poll thread failed: {panic}")),
            }
        }
        shared_status.publish(Vec::new(), &dispatcher.context);
        shared_status.phase.send_replace(Phase::Ended);
    };
    let thread = thread::Builder::new().name("kafka-poll".to_owned()).spawn(body).map_err(Error::Thread)?;
    Ok(MemberHandle { commands, thread: thread.thread().clone(), status })
}

/// The group waits `max.poll.interval.ms` for a member in a rebalance, and then hands its partitions on while its
/// handlers are still running. One rebalance can meet the wait for an assignment hook, and then a drain.
fn allow_for_drains(properties: &mut Properties, drain_timeout: Duration) {
    const NAME: &str = "max.poll.interval.ms";
    const DEFAULT_MS: u128 = 300_000;
    const MOST_MS: u128 = 86_400_000;
    let needed = MOST_MS.min(2 * drain_timeout.as_millis() + REBALANCE_MARGIN.as_millis());
    if properties.get(NAME).map_or(Ok(DEFAULT_MS), str::parse).is_ok_and(|allowed| allowed < needed) {
        properties.set(NAME, needed);
    }
}

/// What a member keeps when it replaces its consumer.
struct Handover {
    inbox: Receiver<Command>,
    topics: Arc<Topics>,
    topic_ids: BTreeMap<TopicName, TopicId>,
}

enum Rebalance {
    Assign(Vec<TopicPartition>),
    Revoke(Vec<TopicPartition>),
}

struct Member {
    context: Arc<Context>,
    dispatcher: Arc<Dispatcher>,
    index: usize,
    /// Sorted by name.
    partitions: Vec<Partition>,
    consumer: Consumer,
    inbox: Receiver<Command>,
    status: Arc<Status>,
    topics: Arc<Topics>,
    /// librdkafka holds the group until each of these is answered.
    rebalances: VecDeque<Rebalance>,
    /// Commands that have to wait until no rebalance is under way.
    deferred: VecDeque<Command>,
    /// It has asked to join, or has given partitions up, and no assignment has followed yet.
    awaits_assignment: bool,
    /// Since when it has had a member epoch and has been waiting for an assignment.
    admitted_at: Option<Instant>,
    cluster_id: String,
    /// The ids of the topics that it holds partitions of, or has held.
    topic_ids: BTreeMap<TopicName, TopicId>,
    needs_new_consumer: bool,
    intake: Intake,
    commits: Commits,
    last_report: Instant,
}

impl Member {
    fn new(
        dispatcher: &Arc<Dispatcher>,
        index: usize,
        status: &Arc<Status>,
        Handover { inbox, topics, topic_ids }: Handover,
    ) -> Result<Self, Error> {
        let (context, thread, now) = (&dispatcher.context, thread::current(), Instant::now());
        let mut properties = properties::for_member(&context.settings, index, topics.partition_count());
        allow_for_drains(&mut properties, context.config.drain_timeout());
        let mut member = Self {
            context: Arc::clone(context),
            intake: Intake::new(context.settings.prefetch_bytes, now),
            dispatcher: Arc::clone(dispatcher),
            index,
            partitions: Vec::new(),
            consumer: Consumer::new(properties, move || thread.unpark())?,
            inbox,
            status: Arc::clone(status),
            topics: Arc::default(),
            rebalances: VecDeque::new(),
            deferred: VecDeque::new(),
            awaits_assignment: false,
            admitted_at: None,
            cluster_id: context.admin.cluster_id(),
            topic_ids,
            needs_new_consumer: false,
            commits: Commits::default(),
            last_report: now,
        };
        if !member.is_leaving() {
            member.follow(topics);
        }
        Ok(member)
    }

    /// Runs until the listener stops, or else returns what is needed to go on with a new consumer.
    fn run(mut self) -> Option<Handover> {
        loop {
            let wake_at = self.turn();
            if self.is_leaving() {
                break;
            }
            if !self.do_one_waiting_step() {
                self.notice_empty_assignment(Instant::now());
                thread::park_timeout(wake_at.saturating_duration_since(Instant::now()));
            }
        }
        self.leave(self.dispatcher.stop.deadline().unwrap_or_else(|| self.context.drain_deadline()));
        // The next consumer raises them again if they still hold.
        self.withdraw_problems();
        let Self { inbox, topics, topic_ids, dispatcher, .. } = self;
        dispatcher.stop.deadline().is_none().then_some(Handover { inbox, topics, topic_ids })
    }

    fn is_leaving(&self) -> bool {
        self.needs_new_consumer || self.dispatcher.stop.deadline().is_some()
    }

    fn withdraw_problems(&self) {
        let subjects = [self.index.to_string(), format!("answer {}", self.index)];
        self.context.problems.withdraw_if(|kind, subject| {
            matches!(kind, ProblemKind::Commit | ProblemKind::Fetch)
                && subjects.iter().any(|it| it == subject)
        });
    }

    /// Does all that needs no waiting, and returns when to come back if nothing wakes the thread sooner.
    fn turn(&mut self) -> Instant {
        self.serve_events();
        self.serve_controls();
        self.vouch_for_transactions();
        let now = Instant::now();
        let wake_ups = [
            self.finish_restarts(now),
            self.sweep(now),
            self.take_in(now),
            self.commit(now),
            self.consumer.poll_by(now),
            self.report_if_due(now),
        ];
        wake_ups.into_iter().flatten().fold(next_beat(now, IDLE_WAKE), Instant::min)
    }

    /// Keeps turning until `done` or the deadline, and returns `done`.
    fn turn_until(&mut self, deadline: Instant, mut done: impl FnMut(&mut Self) -> bool) -> bool {
        loop {
            let wake_at = self.turn();
            if done(self) {
                return true;
            }
            let now = Instant::now();
            if now >= deadline {
                return false;
            }
            thread::park_timeout(wake_at.min(deadline).saturating_duration_since(now).min(WAIT_STEP));
        }
    }

    /// Does one of the things that may have to wait for handlers, and says whether there was one.
    fn do_one_waiting_step(&mut self) -> bool {
        if let Some(rebalance) = self.rebalances.pop_front() {
            match rebalance {
                Rebalance::Assign(names) => self.assign(&names),
                Rebalance::Revoke(names) => self.on_revocation(&names),
            }
        } else if self.partitions.iter().any(Partition::is_in_doubt) {
            self.resolve_doubts();
        } else if let Some(command) = self.deferred.pop_front() {
            self.obey(command);
        } else {
            return false;
        }
        true
    }

    /// Seeks and skips are served at every turn, since a hook or a handler that a rebalance waits for may ask for one.
    fn serve_controls(&mut self) {
        while let Ok(command) = self.inbox.try_recv() {
            match command {
                Command::Seek { .. } | Command::Skip { .. } => self.obey(command),
                _ => self.deferred.push_back(command),
            }
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Topics(topics) => {
                let known: Vec<TopicName> = self.topic_ids.keys().cloned().collect();
                for (topic, id) in known.iter().filter_map(|topic| Some((topic, topics.id_of(topic)?))) {
                    self.note_topic_id(topic, id);
                }
                if self.is_leaving() {
                    self.topics = topics;
                } else {
                    self.follow(topics);
                }
            }
            #[cfg(feature = "testing")]
            Command::Inspect(reply) => _ = reply.send(self.inspect()),
            Command::Seek { targets, moved, pending } => _ = moved.send(self.seek(targets, &pending)),
            Command::Skip { partition, offset, skipped } => _ = skipped.send(self.skip(&partition, offset)),
        }
    }

    fn serve_events(&mut self) {
        while let Some(event) = self.consumer.next_event() {
            match event {
                ConsumerEvent::Assign(names) => self.rebalances.push_back(Rebalance::Assign(names)),
                ConsumerEvent::Revoke(names) => self.rebalances.push_back(Rebalance::Revoke(names)),
                ConsumerEvent::Committed(failures) => self.commit_answered(&failures),
                ConsumerEvent::TopicIdChanged(topic) => self.note_recreation(&topic),
                ConsumerEvent::LeaderEpoch(name, epoch) => self.note_leader_epoch(&name, epoch),
                ConsumerEvent::Error(error) => self.note(&error),
            }
        }
    }

    fn note(&mut self, error: &ConsumerError) {
        let mut activity = self.status.activity.lock();
        activity.errors.retain(|(_, known)| *known != error.message);
        activity.errors.push_front((Instant::now(), error.message.clone()));
        activity.errors.truncate(ERRORS_KEPT);
        drop(activity);
        match error.severity {
            Severity::Fatal => self.dispatcher.fail(ProblemKind::Fatal, error.to_string()),
            Severity::Evicted => {
                self.commits.forbid();
                self.dispatcher.fail(ProblemKind::Fatal, error.to_string());
            }
            Severity::AssignorMismatch => {
                self.dispatcher.fail(ProblemKind::Fatal, properties::assignor_advice(&self.context.settings));
            }
            // The topic watcher can tell whether these matter, and when they have healed.
            Severity::Disconnected | Severity::MissingTopic => {
                tracing::debug!(listener = self.context.id, %error, "asking the cluster how it is");
                self.context.refresh_now.notify_one();
            }
            Severity::Retriable
            | Severity::OutOfGroup
            | Severity::Rebalancing
            | Severity::MetadataTooLarge => {
                self.intake.fetch_error_at = Some(Instant::now());
                self.context.problems.raise(ProblemKind::Fetch, &self.index.to_string(), error.to_string());
            }
        }
    }

    fn position_of(&self, name: &TopicPartition) -> Option<usize> {
        self.partitions.binary_search_by(|partition| partition.name.cmp(name)).ok()
    }

    fn skip(&mut self, name: &TopicPartition, offset: i64) -> bool {
        let Some(partition) = self.position_of(name).map(|index| &self.partitions[index]) else {
            return false;
        };
        let Some(record) = partition.window.find(offset).filter(|record| !record.is_settled(0)) else {
            return false;
        };
        tracing::warn!(listener = self.context.id, partition = %name, offset, "skipping a record, as asked");
        partition.assigned.skip(&record);
        self.dispatcher
            .schedule(|scheduler, now| scheduler.pass_over(partition.assigned.id, record.get(0), now));
        true
    }
}
