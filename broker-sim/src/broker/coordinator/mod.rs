//! Runs a coordinator's state machine for each partition of its internal topic that this broker leads.
//!
//! Each such partition has one [`task`], which owns the state machine. Requests are sent to the task as
//! closures, so they run one at a time and need no lock.

mod catalog;
mod task;
mod transactions;

use std::collections::HashMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::Broker;
use crate::config::Settings;
use crate::controller::OFFSETS_TOPIC;
use crate::group::{GroupConfig, GroupCoordinator};
use crate::random::fresh_seed;
use crate::shard::{self, RequestId, StateMachine, Step, Wait};
use task::{BackgroundWork, Job};

/// A coordinator state machine that a broker can run.
pub(crate) trait HostedMachine: StateMachine<Reply: Send> + Sized + Send + 'static {
    /// The internal topic that holds its state.
    const TOPIC: &'static str;
    /// The setting that says how long a reply may wait for replication.
    const WRITE_TIMEOUT_SETTING: &'static str;

    fn empty(settings: &Settings) -> Self;

    /// Called when the broker's settings may have changed.
    fn configure(&mut self, _settings: &Settings) {}

    /// Called after each event, to start the work on other partitions that has become due.
    fn start_background_work(&mut self, _errands: &BackgroundWork<Self>) {}
}

type Inbox<M> = mpsc::UnboundedSender<Job<M>>;

pub(crate) struct Coordinator<M: HostedMachine> {
    /// The leader epoch and the inbox of each partition's latest task.
    tasks: Mutex<HashMap<i32, (i32, Inbox<M>)>>,
}

impl<M: HostedMachine> Default for Coordinator<M> {
    fn default() -> Self {
        Coordinator { tasks: Mutex::default() }
    }
}

impl<M: HostedMachine> Coordinator<M> {
    /// Loads each partition as soon as this broker leads it, so that its timers run before any request comes.
    pub async fn run(&self, broker: &Arc<Broker>) {
        let mut changes = broker.metadata_changes();
        loop {
            for index in 0..broker.metadata().partitions_in(M::TOPIC) {
                // The error is expected: other brokers lead most of the partitions.
                let _ = self.inbox(broker, index);
            }
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    /// Reads from the state machine that coordinates `key`.
    pub async fn read<R: Send + 'static>(
        &self,
        broker: &Arc<Broker>,
        key: &str,
        inspect: impl FnOnce(&M, &Step<'_, M::Reply>) -> R + Send + 'static,
    ) -> Result<R, ResponseError> {
        let index = self.partition_for(broker, key)?;
        Ok(self.submit(broker, index, Wait::Loaded, |machine, step, _| inspect(machine, step)).await?.0)
    }

    /// Reads from each state machine that this broker runs.
    pub async fn read_all<R: Send + 'static>(
        &self,
        broker: &Arc<Broker>,
        inspect: fn(&M) -> R,
    ) -> Result<Vec<R>, ResponseError> {
        let mut results = Vec::new();
        for index in 0..broker.metadata().partitions_in(M::TOPIC) {
            match self.submit(broker, index, Wait::Loaded, move |machine, _, _| inspect(machine)).await {
                Ok((result, _)) => results.push(result),
                Err(ResponseError::NotCoordinator) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(results)
    }

    /// Changes the machine that coordinates `key`, and returns once the change is replicated.
    pub async fn write<R: Send + 'static>(
        &self,
        broker: &Arc<Broker>,
        key: &str,
        decide: impl FnOnce(&mut M, &mut Step<'_, M::Reply>) -> R + Send + 'static,
    ) -> Result<R, ResponseError> {
        self.write_to(broker, self.partition_for(broker, key)?, decide).await
    }

    /// Like [`write`](Self::write), for the state machine of partition `index`.
    pub async fn write_to<R: Send + 'static>(
        &self,
        broker: &Arc<Broker>,
        index: i32,
        decide: impl FnOnce(&mut M, &mut Step<'_, M::Reply>) -> R + Send + 'static,
    ) -> Result<R, ResponseError> {
        Ok(self.submit(broker, index, Wait::Written, |machine, step, _| decide(machine, step)).await?.0)
    }

    /// Submits a request to the state machine that coordinates `key`, and waits for the reply, which may come
    /// in a later step.
    pub async fn park(
        &self,
        broker: &Arc<Broker>,
        key: &str,
        decide: impl FnOnce(&mut M, &mut Step<'_, M::Reply>, RequestId) + Send + 'static,
    ) -> Result<M::Reply, ResponseError> {
        let index = self.partition_for(broker, key)?;
        self.submit(broker, index, Wait::Parked, decide).await?.1.ok_or(ResponseError::UnknownServerError)
    }

    /// The partition of the internal topic that holds `key`.
    pub fn partition_for(&self, broker: &Broker, key: &str) -> Result<i32, ResponseError> {
        match broker.metadata().partitions_in(M::TOPIC) {
            0 => Err(ResponseError::NotCoordinator),
            count => Ok(shard::partition_for(key, count)),
        }
    }

    async fn submit<R: Send + 'static>(
        &self,
        broker: &Arc<Broker>,
        index: i32,
        wait: Wait,
        decide: impl FnOnce(&mut M, &mut Step<'_, M::Reply>, RequestId) -> R + Send + 'static,
    ) -> Result<(R, Option<M::Reply>), ResponseError> {
        let (finish, finished) = oneshot::channel();
        let job: Job<M> = Box::new(move |shard, env| {
            let (request_id, result) = shard.submit(env, wait, decide);
            (request_id, Box::new(|outcome| drop(finish.send(outcome.map(|reply| (result, reply))))))
        });
        // A task that ends drops its queued and parked jobs, which closes `finished`.
        let _ = self.inbox(broker, index)?.send(job);
        finished.await.unwrap_or(Err(ResponseError::NotCoordinator))
    }

    /// The inbox of a partition that this broker leads. Starts the partition's task if none is running in
    /// this leader epoch.
    fn inbox(&self, broker: &Arc<Broker>, index: i32) -> Result<Inbox<M>, ResponseError> {
        let partition = broker.partition(M::TOPIC, index).map_err(|_| ResponseError::NotCoordinator)?;
        let mut tasks = self.tasks.lock();
        let epoch = partition.leader_epoch().ok_or(ResponseError::NotCoordinator)?;
        if let Some((_, inbox)) =
            tasks.get(&index).filter(|(known, inbox)| *known == epoch && !inbox.is_closed())
        {
            return Ok(inbox.clone());
        }
        let (inbox, jobs) = mpsc::unbounded_channel();
        broker.spawn(task::serve(broker.clone(), partition, epoch, jobs));
        tasks.insert(index, (epoch, inbox.clone()));
        Ok(inbox)
    }
}

impl HostedMachine for GroupCoordinator {
    const TOPIC: &'static str = OFFSETS_TOPIC;
    const WRITE_TIMEOUT_SETTING: &'static str = "offsets.commit.timeout.ms";

    fn empty(settings: &Settings) -> Self {
        GroupCoordinator::new(GroupConfig::new(settings), fresh_seed())
    }

    fn configure(&mut self, settings: &Settings) {
        self.reconfigure(settings);
    }
}
