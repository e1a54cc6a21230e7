//! One member of the consumer group: a thread that owns a consumer and never waits for a handler.

mod assign;
mod commits;
mod errand;
mod history;
#[cfg(feature = "testing")]
mod inspect;
mod intake;
mod let_go;
mod partition;
mod properties;
mod report;
mod transactions;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use self::commits::Commits;
#[cfg(feature = "testing")]
pub(crate) use self::inspect::{Held, Inspection};
use self::intake::Intake;
use self::partition::Partition;
use super::Phase;
use super::beat::next_beat;
use super::context::Context;
use super::dispatch::Dispatcher;
use super::panic::catch;
use super::topics::Topics;
use crate::client::consumer::{Consumer, ConsumerEvent, Severity, Trouble};
use crate::error::{Error, Uncommitted};
use crate::health::{PartitionHealth, ProblemKind};
use crate::record::TopicPartition;

/// The longest that the thread sleeps, which keeps `max.poll.interval.ms` far away.
const IDLE_WAKE: Duration = Duration::from_secs(1);

/// How often the thread looks again while it waits for handlers or hooks to end.
const WAIT_STEP: Duration = Duration::from_millis(2);

pub(super) enum Command {
    /// The topics that the listener reads have changed.
    Topics(Arc<Topics>),
    /// Replies with how many of the partitions this member holds, and so has moved.
    Seek { targets: Vec<(TopicPartition, i64)>, moved: oneshot::Sender<usize> },
    /// Replies whether this member had the record, unsettled.
    Skip { partition: TopicPartition, offset: i64, skipped: oneshot::Sender<bool> },
    #[cfg(feature = "testing")]
    Inspect(oneshot::Sender<Inspection>),
}

/// What a member tells the rest of its listener.
pub(super) struct Status {
    pub(super) phase: watch::Sender<Phase>,
    pub(super) partitions: Mutex<Vec<PartitionHealth>>,
    /// Once it is stopping: progress that the broker has not stored.
    pub(super) uncommitted: Mutex<Vec<Uncommitted>>,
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
    let properties = properties::for_member(&dispatcher.context.settings, index, topics.partition_count());
    let status = Arc::new(Status {
        phase: watch::Sender::new(Phase::Joining),
        partitions: Mutex::default(),
        uncommitted: Mutex::default(),
    });
    #[cfg(feature = "testing")]
    crate::census::enrol(properties.get("bootstrap.servers"), Arc::clone(&status));
    let (commands, inbox) = mpsc::channel();
    let (dispatcher, shared_status) = (Arc::clone(dispatcher), Arc::clone(&status));
    let body = move || {
        dispatcher.stop.watch();
        let thread = thread::current();
        match Consumer::new(properties, move || thread.unpark()) {
            Ok(consumer) => {
                let member =
                    Member::new(Arc::clone(&dispatcher), index, consumer, inbox, Arc::clone(&shared_status));
                if let Err(panic) = catch(|| member.run()) {
                    dispatcher.fail(ProblemKind::Fatal, format!("its poll thread failed: {panic}"));
                }
            }
            Err(error) => dispatcher.fail(ProblemKind::Fatal, error.to_string()),
        }
        shared_status.publish(Vec::new(), &dispatcher.context);
        shared_status.phase.send_replace(Phase::Ended);
    };
    let thread = thread::Builder::new().name("kafka-poll".to_owned()).spawn(body).map_err(Error::Thread)?;
    let handle = MemberHandle { commands, thread: thread.thread().clone(), status };
    handle.send(Command::Topics(Arc::clone(topics)));
    Ok(handle)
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
    /// librdkafka has seen a topic's id change.
    ids_in_doubt: bool,
    intake: Intake,
    commits: Commits,
    last_report: Instant,
}

impl Member {
    fn new(
        dispatcher: Arc<Dispatcher>,
        index: usize,
        consumer: Consumer,
        inbox: Receiver<Command>,
        status: Arc<Status>,
    ) -> Self {
        let now = Instant::now();
        Self {
            context: Arc::clone(&dispatcher.context),
            intake: Intake::new(dispatcher.context.settings.prefetch_bytes, now),
            dispatcher,
            index,
            partitions: Vec::new(),
            consumer,
            inbox,
            status,
            topics: Arc::default(),
            rebalances: VecDeque::new(),
            ids_in_doubt: false,
            commits: Commits::default(),
            last_report: now,
        }
    }

    fn run(mut self) {
        loop {
            let wake_at = self.turn();
            if let Some(deadline) = self.dispatcher.stop.deadline() {
                return self.shut_down(deadline);
            }
            if !self.do_one_errand() {
                thread::park_timeout(wake_at.saturating_duration_since(Instant::now()));
            }
        }
    }

    /// Does all that needs no waiting, and returns when to come back if nothing wakes the thread sooner.
    fn turn(&mut self) -> Instant {
        self.serve_events();
        self.vouch_for_transactions();
        let now = Instant::now();
        let wake_ups = [
            self.sweep(now),
            self.take_in(now),
            self.pace_fetches(now),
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
    fn do_one_errand(&mut self) -> bool {
        if self.ids_in_doubt {
            self.check_topic_ids();
        } else if let Some(rebalance) = self.rebalances.pop_front() {
            match rebalance {
                Rebalance::Assign(names) => self.assign(&names),
                Rebalance::Revoke(names) => self.revoke(&names),
            }
        } else if self.partitions.iter().any(|partition| partition.restart_at.is_some()) {
            self.restart_partitions();
        } else if self.partitions.iter().any(|partition| partition.tenure.is_in_doubt()) {
            self.resolve_doubts();
        } else if let Ok(command) = self.inbox.try_recv() {
            match command {
                Command::Topics(topics) => self.follow(topics),
                #[cfg(feature = "testing")]
                Command::Inspect(reply) => _ = reply.send(self.inspect()),
                Command::Seek { targets, moved } => _ = moved.send(self.seek(targets)),
                Command::Skip { partition, offset, skipped } => {
                    _ = skipped.send(self.skip(&partition, offset))
                }
            }
        } else {
            return false;
        }
        true
    }

    fn serve_events(&mut self) {
        while let Some(event) = self.consumer.next_event() {
            match event {
                ConsumerEvent::Assign(names) => self.rebalances.push_back(Rebalance::Assign(names)),
                ConsumerEvent::Revoke(names) => self.rebalances.push_back(Rebalance::Revoke(names)),
                ConsumerEvent::Committed(failures) => self.commit_answered(&failures),
                ConsumerEvent::TopicIdChanged => self.ids_in_doubt = true,
                ConsumerEvent::Trouble(trouble) => self.note(&trouble),
            }
        }
    }

    fn note(&mut self, trouble: &Trouble) {
        match trouble.severity {
            Severity::Fatal => self.dispatcher.fail(ProblemKind::Fatal, trouble.to_string()),
            Severity::Evicted => {
                self.commits.forbid();
                self.dispatcher.fail(ProblemKind::Fatal, trouble.to_string());
            }
            Severity::AssignorMismatch => {
                self.dispatcher.fail(ProblemKind::Fatal, properties::assignor_advice(&self.context.settings));
            }
            // The topic watcher can tell whether these matter, and when they have healed.
            Severity::Disconnected | Severity::MissingTopic => {
                tracing::debug!(listener = self.context.id, %trouble, "asking the cluster how it is");
                self.context.survey_now.notify_one();
            }
            Severity::Passing | Severity::OutOfGroup | Severity::Rebalancing | Severity::MetadataTooLarge => {
                self.intake.fetch_trouble_at = Some(Instant::now());
                self.context.problems.raise(ProblemKind::Fetch, &self.index.to_string(), trouble.to_string());
            }
        }
    }

    fn position_of(&self, name: &TopicPartition) -> Option<usize> {
        self.partitions.binary_search_by(|partition| partition.name.cmp(name)).ok()
    }

    fn seek(&mut self, targets: Vec<(TopicPartition, i64)>) -> usize {
        let mut moved = 0;
        for (name, offset) in targets {
            if let Some(index) = self.position_of(&name) {
                self.partitions[index].restart_at = Some(offset);
                moved += 1;
            }
        }
        self.restart_partitions();
        moved
    }

    fn skip(&mut self, name: &TopicPartition, offset: i64) -> bool {
        let Some(partition) = self.position_of(name).map(|index| &self.partitions[index]) else {
            return false;
        };
        let Some(record) = partition.window.find(offset).filter(|record| !record.is_settled(0)) else {
            return false;
        };
        tracing::warn!(listener = self.context.id, partition = %name, offset, "skipping a record, as asked");
        partition.tenure.skip(&record);
        self.dispatcher
            .schedule(|scheduler, now| scheduler.pass_over(partition.tenure.id, record.get(0), now));
        true
    }
}
