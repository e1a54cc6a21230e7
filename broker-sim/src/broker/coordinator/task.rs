//! The task that coordinates one partition for one leader epoch. It replays the log, and then serves requests
//! until the epoch ends.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use tokio::sync::mpsc;

use super::{HostedMachine, catalog};
use crate::batch::{self, BatchBuilder, Codec, Marker, NewBatch};
use crate::broker::{Broker, Partition};
use crate::shard::{
    Completion, Env, PartitionWriter, RequestId, Shard, StateMachine, StateRecord, Step, Wait, Write,
};

/// Submits one request to the shard. Returns the request's id, and a callback for when it has finished.
pub(super) type Job<M> = Box<dyn FnOnce(&mut Shard<M>, &mut Env<'_>) -> (RequestId, OnFinish<M>) + Send>;
type OnFinish<M> = Box<dyn FnOnce(Completion<<M as StateMachine>::Reply>) + Send>;

/// How much of the log is replayed before the task yields.
const LOAD_STEP_BYTES: usize = 1 << 20;

/// Runs asynchronous work for a state machine. The work is cancelled when the machine is unloaded.
pub(crate) struct BackgroundWork<M: HostedMachine> {
    pub broker: Arc<Broker>,
    pub leader_epoch: i32,
    reports: mpsc::UnboundedSender<Job<M>>,
}

impl<M: HostedMachine> BackgroundWork<M> {
    /// Runs `work` in a task of its own, and then runs `report` as a step of the state machine.
    pub fn start(
        &self,
        work: impl Future<Output = ()> + Send + 'static,
        report: impl FnOnce(&mut M, &mut Step<'_, M::Reply>) + Send + 'static,
    ) {
        let reports = self.reports.clone();
        let report: Job<M> = Box::new(|shard, env| {
            (shard.submit(env, Wait::Loaded, |machine, step, _| report(machine, step)).0, Box::new(drop))
        });
        self.broker.spawn(async move {
            tokio::select! {
                () = reports.closed() => {}
                () = work => drop(reports.send(report)),
            }
        });
    }
}

struct CoordinatorTask {
    partition: Arc<Partition>,
    epoch: i32,
}

/// Requests that come while the log is being replayed wait in `jobs`.
pub(super) async fn serve<M: HostedMachine>(
    broker: Arc<Broker>,
    partition: Arc<Partition>,
    epoch: i32,
    mut jobs: mpsc::UnboundedReceiver<Job<M>>,
) {
    let mut task = CoordinatorTask { partition, epoch };
    while let Ok(loaded) = task.load(&broker).await
        && task.run_until_diverged(&broker, loaded, &mut jobs).await.is_ok()
    {}
}

impl CoordinatorTask {
    /// Replays the log. Returns the state machine and the log end offset.
    async fn load<M: HostedMachine>(&self, broker: &Broker) -> Result<(M, i64), ResponseError> {
        let (topic, partition) = (M::TOPIC, self.partition.id.index);
        let mut machine = M::empty(&broker.settings());
        let mut offset = self.partition.start_offset();
        loop {
            let bytes = self.partition.read_log(offset, LOAD_STEP_BYTES)?;
            let Some(Ok(last)) = batch::batches(&bytes).last() else {
                return Ok((machine, self.partition.end_offset()));
            };
            offset = last.header.next_offset();
            let mut malformed = None;
            let unpacked = batch::for_each_record(&bytes, |header, record| {
                if header.is_control() {
                    return Marker::read(header, &record)
                        .into_iter()
                        .for_each(|marker| machine.replay_marker(marker));
                }
                let transaction = header.is_transactional().then_some(header.producer_id);
                let shared = |field: &[u8]| Bytes::copy_from_slice(field);
                let (key, value) = (record.key.map(shared).unwrap_or_default(), record.value.map(shared));
                if let Err(cause) = machine.replay(StateRecord { key, value }, transaction) {
                    malformed.get_or_insert(format!("offset {}: {cause}", record.offset));
                }
            });
            // Skipping an unreadable record would make the coordinator return wrong offsets and assignments.
            if let Some(cause) = malformed.or(unpacked.err().map(|cause| cause.to_string())) {
                tracing::error!(topic, partition, cause, "a coordinator cannot load its partition");
                return Err(ResponseError::CorruptMessage);
            }
            tokio::task::yield_now().await;
        }
    }

    /// Serves requests. Returns `Ok` if the state machine must be loaded again, and an error when the leader
    /// epoch is over. Requests that are still waiting are dropped in both cases.
    async fn run_until_diverged<M: HostedMachine>(
        &mut self,
        broker: &Arc<Broker>,
        (mut machine, end_offset): (M, i64),
        jobs: &mut mpsc::UnboundedReceiver<Job<M>>,
    ) -> Result<(), ResponseError> {
        let mut changes = broker.metadata_changes();
        let mut metadata = broker.metadata();
        machine.configure(&broker.settings());
        let write_timeout_ms = broker.settings().long(M::WRITE_TIMEOUT_SETTING);
        let mut shard = {
            let mut env = Env { now: broker.clock.now_ms(), catalog: &*metadata, writer: self };
            Shard::new(machine, end_offset, write_timeout_ms, &mut env)
        };
        let mut waiting = BTreeMap::<RequestId, OnFinish<M>>::new();
        let mut high_watermark = 0;
        let (reports, mut reported) = mpsc::unbounded_channel();
        let background = BackgroundWork { broker: broker.clone(), leader_epoch: self.epoch, reports };

        while !shard.has_diverged() {
            let mut job = None;
            tokio::select! {
                biased;
                risen = self.partition.high_watermark_above(self.epoch, high_watermark) => {
                    high_watermark = risen?;
                    shard.advance_high_watermark(high_watermark);
                }
                report = reported.recv() => job = report,
                next = jobs.recv() => job = Some(next.ok_or(ResponseError::NotCoordinator)?),
                changed = changes.changed() => changed.map_err(|_| ResponseError::NotCoordinator)?,
                () = broker.clock.sleep_until(shard.next_deadline()) => {}
            }

            // Refresh the metadata and the time on every wake-up, so that a request never sees older ones
            // than its sender saw.
            let before = std::mem::replace(&mut metadata, broker.metadata());
            let mut env = Env { now: broker.clock.now_ms(), catalog: &*metadata, writer: self };
            if !Arc::ptr_eq(&before, &metadata) {
                shard.machine().configure(&broker.settings());
                if catalog::topics_differ(&before, &metadata) {
                    shard.topics_changed(&mut env);
                }
            }
            shard.on_timer(&mut env);
            waiting.extend(job.map(|job| job(&mut shard, &mut env)));
            shard.machine().start_background_work(&background);
            for (request_id, outcome) in shard.take_finished() {
                if let Some(finish) = waiting.remove(&request_id) {
                    finish(outcome);
                }
            }
        }
        Ok(())
    }
}

impl PartitionWriter for CoordinatorTask {
    fn append(&mut self, write: Write, now: i64) -> Result<i64, ResponseError> {
        let batch = match write {
            Write::Marker(marker) => NewBatch::marker(marker, now),
            Write::Records { records, transaction } => {
                let mut batch = transaction
                    .map_or_else(BatchBuilder::new, |it| BatchBuilder::transactional(it.id, it.epoch));
                for StateRecord { key, value } in &records {
                    batch.push(now, Some(key), value.as_deref());
                }
                batch.finish(Codec::None)
            }
        };
        self.partition.append_internal(self.epoch, batch)
    }
}
