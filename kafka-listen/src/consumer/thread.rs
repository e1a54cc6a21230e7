//! The poll thread of one member. It owns the consumer, and never waits for a handler.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::{self, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use super::beat::next_beat;
use super::event::{ListenerAction, MemberEvent, MemberRequest, MemberResponse, Phase, RequestId};
use super::poll::{self, Host};
use super::report::{HealthReporter, MemberStatus};
use super::settings::MemberSettings;
use super::state::Member;
use super::topics::Topics;
use crate::admin::OffsetSpec;
use crate::client::consumer::Consumer;
use crate::client::{self, thread::unparker};
use crate::config::Properties;
use crate::dispatch::context::Context;
use crate::dispatch::{Dispatcher, caller};
use crate::error::Error;
use crate::handler::panic::{catch, catch_async};
use crate::health::ProblemKind;
use crate::listener::PartitionHook;
use crate::record::TopicPartition;

/// The longest that the thread sleeps, which keeps `max.poll.interval.ms` far away.
const IDLE_WAKE: Duration = Duration::from_secs(1);

/// What a rebalance may take besides its drains: a heartbeat's interval, lookups and the last commit.
const REBALANCE_MARGIN: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct MemberHandle {
    events: Sender<MemberEvent>,
    waker: Waker,
    pub(super) status: Arc<MemberStatus>,
}

impl MemberHandle {
    /// Starts member number `index` of a listener. If its consumer cannot be made, the listener fails.
    pub(super) fn spawn(
        dispatcher: &Arc<Dispatcher>,
        index: usize,
        topics: &Arc<Topics>,
    ) -> Result<Self, Error> {
        let ((events, inbox), status) = (mpsc::channel(), Arc::new(MemberStatus::new()));
        let (dispatcher, topics) = (Arc::clone(dispatcher), Arc::clone(topics));
        let (own_events, own_status) = (events.clone(), Arc::clone(&status));
        #[cfg(feature = "testing")]
        let observed = dispatcher.context.settings.consumer_properties(index).observe_poll_thread();
        let body = move || {
            #[cfg(feature = "testing")]
            let _observed = observed;
            let own = Self { events: own_events, waker: unparker(thread::current()), status: own_status };
            let reporter = HealthReporter::new(&dispatcher, &own.status);
            PollThread { dispatcher, own, inbox, reporter, lookup: None, has_seen_stop: false }
                .run(index, topics);
        };
        let thread =
            thread::Builder::new().name("kafka-poll".to_owned()).spawn(body).map_err(Error::Thread)?;
        Ok(Self { events, waker: unparker(thread.thread().clone()), status })
    }

    /// A member that has ended drops the event, and with it any reply channel.
    pub(super) fn send(&self, event: MemberEvent) {
        let _ = self.events.send(event);
        self.waker.wake_by_ref();
    }
}

struct PollThread {
    dispatcher: Arc<Dispatcher>,
    own: MemberHandle,
    inbox: Receiver<MemberEvent>,
    reporter: HealthReporter,
    /// A question to the cluster. It is polled here, since handlers may keep the runtime busy.
    lookup: Option<Pin<Box<dyn Future<Output = MemberEvent>>>>,
    has_seen_stop: bool,
}

impl PollThread {
    fn run(mut self, index: usize, topics: Arc<Topics>) {
        match catch(|| self.run_member(index, topics)) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => self.dispatcher.fail(ProblemKind::Fatal, error.to_string()),
            Err(panic) => {
                self.dispatcher.fail(ProblemKind::Fatal, format!("its poll thread failed: {panic}"))
            }
        }
        self.reporter.publish(Vec::new());
        self.own.status.reach(Phase::Ended);
    }

    /// Gives the member a new consumer each time that it has closed one, until the listener stops.
    fn run_member(&mut self, index: usize, topics: Arc<Topics>) -> Result<(), Error> {
        let context = Arc::clone(&self.dispatcher.context);
        let settings = MemberSettings::new(&context, index, &topics);
        let factory = self.dispatcher.add_member(self.own.waker.clone());
        let mut member = Member::new(settings, factory, topics, Instant::now());
        while self.dispatcher.stop_deadline().is_none() {
            let properties = consumer_properties(&context, index, member.topics().partition_count());
            let mut consumer = client::new_consumer(properties, true, self.own.waker.clone())?;
            member.handle(MemberEvent::Connected, Instant::now());
            let mut wake_at = Instant::now();
            while !member.is_closed() {
                thread::park_timeout(wake_at.saturating_duration_since(Instant::now()));
                let due = poll::turn(&mut member, &mut consumer, self);
                if context.settings.transactional {
                    answer_transactions(&member, &consumer);
                }
                let now = Instant::now();
                let next_look = self.reporter.look_interval().map(|interval| now + interval.min(IDLE_WAKE));
                wake_at = due.into_iter().chain(next_look).fold(next_beat(now, IDLE_WAKE), Instant::min);
            }
        }
        Ok(())
    }

    fn begin(&mut self, id: RequestId, request: MemberRequest) {
        let context = Arc::clone(&self.dispatcher.context);
        let finished = move |response| MemberEvent::Finished(id, response);
        match request {
            MemberRequest::OnAssigned(names) => {
                self.run_hooks(id, context.listener.on_assigned.clone(), names)
            }
            MemberRequest::OnRevoked(names) => self.run_hooks(id, context.listener.on_revoked.clone(), names),
            MemberRequest::FlushSends => {
                self.run_on_runtime(id, async move { context.app.template.flush().await })
            }
            MemberRequest::TopicIds(topics) => self.look_up(async move {
                let described = context.app.admin.layouts(&topics).await.unwrap_or_default().into_iter();
                finished(MemberResponse::TopicIds(
                    described.filter_map(|(topic, layout)| Some((topic, layout.id?))).collect(),
                ))
            }),
            MemberRequest::LogEnds(names) => self.look_up(async move {
                let ends = context.app.admin.positions(&names, OffsetSpec::Latest).await;
                finished(MemberResponse::LogEnds(ends.map_err(|error| error.to_string())))
            }),
        }
    }

    fn look_up(&mut self, lookup: impl Future<Output = MemberEvent> + 'static) {
        self.lookup = Some(Box::pin(lookup));
    }

    /// Tells the user's hooks about those of `names` that are not retry topics, if there are any.
    fn run_hooks(&self, id: RequestId, hooks: Vec<PartitionHook>, mut names: Vec<TopicPartition>) {
        let context = &self.dispatcher.context;
        names.retain(|name| context.settings.is_source(&name.topic));
        if hooks.is_empty() || names.is_empty() {
            return self.own.send(MemberEvent::Finished(id, MemberResponse::Done));
        }
        let listener = context.id.clone();
        let call = async move {
            let in_order = async {
                for hook in hooks {
                    hook(names.clone()).await;
                }
            };
            if let Err(panic) = catch_async(in_order).await {
                tracing::error!(listener, error = ?panic.to_string(), "a rebalance hook failed");
            }
        };
        self.run_on_runtime(id, caller::within(&self.dispatcher, call));
    }

    fn run_on_runtime(&self, id: RequestId, work: impl Future + Send + 'static) {
        /// Answers the request however the task ends, even if the runtime drops it unrun.
        struct AnswerOnDrop(MemberHandle, RequestId);
        impl Drop for AnswerOnDrop {
            fn drop(&mut self) {
                self.0.send(MemberEvent::Finished(self.1, MemberResponse::Done));
            }
        }
        let answer = AnswerOnDrop(self.own.clone(), id);
        self.dispatcher.context.runtime.spawn(async move {
            work.await;
            drop(answer);
        });
    }
}

impl<C: Consumer> Host<C> for PollThread {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn next_event(&mut self) -> Option<MemberEvent> {
        if let Some(deadline) = self.dispatcher.stop_deadline().filter(|_| !self.has_seen_stop) {
            self.has_seen_stop = true;
            return Some(MemberEvent::Stop(deadline));
        }
        if let Some(lookup) = &mut self.lookup
            && let Poll::Ready(answer) = lookup.as_mut().poll(&mut task::Context::from_waker(&self.own.waker))
        {
            self.lookup = None;
            return Some(answer);
        }
        self.inbox.try_recv().ok()
    }

    fn perform(&mut self, action: ListenerAction, member: &Member, consumer: &C) {
        let (dispatcher, status) = (&self.dispatcher, &self.own.status);
        match action {
            ListenerAction::Open(assigned) => dispatcher.open(assigned),
            ListenerAction::Dispatch(id, slice) => {
                dispatcher.schedule(|scheduler, now| scheduler.push(id, slice, now))
            }
            ListenerAction::Skip(id, record) => {
                dispatcher.schedule(|scheduler, now| scheduler.skip(id, record.get(0), now))
            }
            ListenerAction::StopDispatch(ids) => dispatcher.stop_dispatch(&ids),
            ListenerAction::Close(assigned) => dispatcher.close(&assigned),
            ListenerAction::Request(id, request) => self.begin(id, request),
            ListenerAction::RefreshTopics => dispatcher.context.refresh_now.notify_one(),
            ListenerAction::Report => self.reporter.report(member, consumer, Instant::now()),
            ListenerAction::Reply(reply) => reply(),
            ListenerAction::Inspect(inspect) => {
                // Somebody is waiting for the group, so this hurries the next heartbeat.
                consumer.group_metadata();
                inspect(member.partitions(), member.topics());
            }
            ListenerAction::Reach(phase) => status.reach(phase),
            ListenerAction::Raise(kind, subject, message) => {
                dispatcher.context.problems.raise(kind, &subject, message)
            }
            ListenerAction::Withdraw(kind, subject) => dispatcher.context.problems.withdraw(kind, &subject),
            ListenerAction::NoteError(message) => status.note_error(message),
            ListenerAction::Fail(reason) => dispatcher.fail(ProblemKind::Fatal, reason),
            ListenerAction::Uncommitted(uncommitted) => status.uncommitted.lock().extend(uncommitted),
        }
    }
}

/// Gives workers the member's identity, by which the broker refuses the transaction of a member that has been replaced.
fn answer_transactions(member: &Member, consumer: &impl Consumer) {
    for partition in member.partitions() {
        for request in partition.assigned.take_membership_requests() {
            if let Some(membership) = consumer.group_metadata().zip(member.permit_transaction(partition)) {
                let _ = request.send(membership);
            }
        }
    }
}

/// For a member that could come to hold this many partitions.
fn consumer_properties(context: &Context, index: usize, partitions: usize) -> Properties {
    const MAX_POLL_INTERVAL: &str = "max.poll.interval.ms";
    const DEFAULT_MS: u128 = 300_000;
    const MOST_MS: u128 = 86_400_000;
    let mut properties = context.settings.consumer_properties(index);
    properties.share_prefetch(context.settings.prefetch_bytes, partitions);
    // The topic watcher asks for a refresh as soon as it sees added partitions. This is in case that one fails.
    properties.set_default("topic.metadata.refresh.interval.ms", 20_000);
    // In a rebalance the group waits only this long for a member, and then hands its partitions on while its handlers are
    // still running. One rebalance can meet the wait for an assignment hook, and then a drain.
    let needed =
        MOST_MS.min(2 * context.app.config.drain_timeout().as_millis() + REBALANCE_MARGIN.as_millis());
    if properties
        .get(MAX_POLL_INTERVAL)
        .map_or(Ok(DEFAULT_MS), str::parse)
        .is_ok_and(|allowed| allowed < needed)
    {
        properties.set(MAX_POLL_INTERVAL, needed);
    }
    properties
}
