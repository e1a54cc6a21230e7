//! Runs a coordinator's state machine for each partition of its internal topic that this broker leads.
//!
//! Each such partition has one task, its [`tenure`], which owns the machine. Requests are sent to it as
//! closures, so they run one at a time and need no lock.

mod catalog;
mod groups;
mod markers;
mod tenure;
mod transactions;

use std::collections::HashMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::Broker;
use crate::config::Settings;
use crate::shard::{self, Machine, Step, Ticket, Wait};
use tenure::{Errands, Job};

/// A machine that a broker can host.
pub(crate) trait Hosted: Machine<Reply: Send> + Sized + Send + 'static {
    /// The internal topic that holds its state.
    const TOPIC: &'static str;
    /// The setting that says how long a reply may wait for replication.
    const WRITE_TIMEOUT_SETTING: &'static str;

    fn empty(settings: &Settings) -> Self;

    /// The broker's settings may have changed.
    fn configure(&mut self, _settings: &Settings) {}

    /// Starts the work on other partitions that the last event has made due.
    fn start_errands(&mut self, _errands: &Errands<Self>) {}
}

type Inbox<M> = mpsc::UnboundedSender<Job<M>>;

pub(crate) struct Coordinator<M: Hosted> {
    /// The leader epoch and the inbox of each partition's latest tenure.
    tenures: Mutex<HashMap<i32, (i32, Inbox<M>)>>,
}

impl<M: Hosted> Default for Coordinator<M> {
    fn default() -> Self {
        Coordinator { tenures: Mutex::default() }
    }
}

impl<M: Hosted> Coordinator<M> {
    /// Loads each partition as soon as this broker leads it, so that its timers run before any request comes.
    pub async fn run(&self, broker: &Arc<Broker>) {
        let mut changes = broker.metadata_changes();
        loop {
            for index in 0..broker.metadata().partitions_in(M::TOPIC) {
                // Most partitions are led by others.
                let _ = self.inbox(broker, index);
            }
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    /// Looks at the machine that coordinates `key`.
    pub async fn read<R: Send + 'static>(
        &self,
        broker: &Arc<Broker>,
        key: &str,
        look: impl FnOnce(&M, &Step<'_, M::Reply>) -> R + Send + 'static,
    ) -> Result<R, ResponseError> {
        let index = self.partition_for(broker, key)?;
        Ok(self.submit(broker, index, Wait::Loaded, |machine, step, _| look(machine, step)).await?.0)
    }

    /// Looks at each machine that this broker hosts.
    pub async fn read_all<R: Send + 'static>(
        &self,
        broker: &Arc<Broker>,
        look: fn(&M) -> R,
    ) -> Result<Vec<R>, ResponseError> {
        let mut results = Vec::new();
        for index in 0..broker.metadata().partitions_in(M::TOPIC) {
            match self.submit(broker, index, Wait::Loaded, move |machine, _, _| look(machine)).await {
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

    /// The same, for the machine of one partition.
    pub async fn write_to<R: Send + 'static>(
        &self,
        broker: &Arc<Broker>,
        index: i32,
        decide: impl FnOnce(&mut M, &mut Step<'_, M::Reply>) -> R + Send + 'static,
    ) -> Result<R, ResponseError> {
        Ok(self.submit(broker, index, Wait::Written, |machine, step, _| decide(machine, step)).await?.0)
    }

    /// Leaves a request with the machine that coordinates `key`, and returns its reply to the ticket.
    pub async fn park(
        &self,
        broker: &Arc<Broker>,
        key: &str,
        decide: impl FnOnce(&mut M, &mut Step<'_, M::Reply>, Ticket) + Send + 'static,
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
        decide: impl FnOnce(&mut M, &mut Step<'_, M::Reply>, Ticket) -> R + Send + 'static,
    ) -> Result<(R, Option<M::Reply>), ResponseError> {
        let (finish, finished) = oneshot::channel();
        let job: Job<M> = Box::new(move |shard, env| {
            let (ticket, result) = shard.submit(env, wait, decide);
            (ticket, Box::new(|outcome| drop(finish.send(outcome.map(|reply| (result, reply))))))
        });
        // A tenure that ends drops its jobs, queued and parked alike.
        let _ = self.inbox(broker, index)?.send(job);
        finished.await.unwrap_or(Err(ResponseError::NotCoordinator))
    }

    /// The inbox of a partition that this broker leads. Starts a tenure if none is running in this epoch.
    fn inbox(&self, broker: &Arc<Broker>, index: i32) -> Result<Inbox<M>, ResponseError> {
        let partition = broker.partition(M::TOPIC, index).map_err(|_| ResponseError::NotCoordinator)?;
        let mut tenures = self.tenures.lock();
        let epoch = partition.leader_epoch().ok_or(ResponseError::NotCoordinator)?;
        if let Some((_, inbox)) =
            tenures.get(&index).filter(|(known, inbox)| *known == epoch && !inbox.is_closed())
        {
            return Ok(inbox.clone());
        }
        let (inbox, jobs) = mpsc::unbounded_channel();
        broker.spawn(tenure::serve(broker.clone(), partition, epoch, jobs));
        tenures.insert(index, (epoch, inbox.clone()));
        Ok(inbox)
    }
}
