//! A transactional producer, one request at a time.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, EndTxnRequest, FindCoordinatorRequest, InitProducerIdRequest,
};

use super::{Client, check};
use crate::{Batch, Connection, Record, text, wait};

const TRANSACTION_TIMEOUT_MS: i32 = 600_000;

/// One epoch of a transactional id. It adds each partition to a transaction by itself, as clients did before
/// Kafka 4.
#[derive(Debug)]
pub struct Transactional {
    /// The transactional id.
    pub id: String,
    /// The producer id that the coordinator gave it.
    pub producer_id: i64,
    /// Its epoch.
    pub epoch: i16,
    client: Client,
    sequences: HashMap<(String, i32), i32>,
}

impl Client {
    /// Takes over a transactional id, which fences its last holder and aborts what that left open.
    pub fn transactional(&self, id: &str) -> Transactional {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(text(id)))
            .with_transaction_timeout_ms(TRANSACTION_TIMEOUT_MS);
        let (producer_id, epoch) = wait::ok(&format!("a producer id for {id}"), || {
            let reply = self.try_transaction_coordinator(id)?.call(4, &request)?;
            check_settled(reply.error_code).map(|()| (reply.producer_id.0, reply.producer_epoch))
        });
        Transactional {
            id: id.to_owned(),
            producer_id,
            epoch,
            client: self.clone(),
            sequences: HashMap::new(),
        }
    }

    fn try_transaction_coordinator(&self, id: &str) -> Result<Connection> {
        self.try_find(&FindCoordinatorRequest::default().with_key(text(id)).with_key_type(1))
    }
}

impl Transactional {
    /// Adds a partition to the transaction, which starts if none is open.
    pub fn add(&self, topic: &str, partition: i32) {
        let added =
            AddPartitionsToTxnTopic::default().with_name(text(topic)).with_partitions(vec![partition]);
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(text(&self.id))
            .with_v3_and_below_producer_id(self.producer_id.into())
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![added]);
        wait::ok(&format!("{topic}-{partition} to join a transaction"), || {
            let reply = self.client.try_transaction_coordinator(&self.id)?.call(3, &request)?;
            check_settled(reply.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code)
        });
    }

    /// The batch that this producer would send to the partition next.
    pub fn next_batch(
        &self,
        topic: &str,
        partition: i32,
        records: impl IntoIterator<Item = impl Into<Record>>,
    ) -> Batch {
        let sequence = self.sequences.get(&(topic.to_owned(), partition)).copied().unwrap_or(0);
        let batch = Batch::new(records).with_producer(self.producer_id, self.epoch, sequence);
        Batch { flags: Batch::TRANSACTIONAL, ..batch }
    }

    /// Adds the partition and appends one batch. Returns its base offset.
    pub fn write(
        &mut self,
        topic: &str,
        partition: i32,
        records: impl IntoIterator<Item = impl Into<Record>>,
    ) -> i64 {
        self.add(topic, partition);
        let batch = self.next_batch(topic, partition, records);
        self.sequences.insert((topic.to_owned(), partition), batch.base_sequence + batch.count);
        self.client.write_as(Some(&self.id), topic, partition, &batch)
    }

    /// Commits or aborts. The markers follow in the background.
    pub fn end(&self, commit: bool) {
        let request = EndTxnRequest::default()
            .with_transactional_id(text(&self.id))
            .with_producer_id(self.producer_id.into())
            .with_producer_epoch(self.epoch)
            .with_committed(commit);
        wait::ok(&format!("the transaction of {} to end", self.id), || {
            check_settled(self.client.try_transaction_coordinator(&self.id)?.call(3, &request)?.error_code)
        });
    }
}

fn check_settled(error_code: i16) -> Result<()> {
    ensure!(
        error_code != ResponseError::ConcurrentTransactions.code(),
        "the last transaction is still ending"
    );
    check(error_code)
}
