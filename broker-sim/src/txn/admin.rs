//! Listing and describing transactions.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::protocol::StrBytes;

use super::TxnCoordinator;
use crate::shard::Producer;

/// The states that a filter may name. Kafka passes through the last two without ever reporting them.
pub(crate) const STATE_NAMES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "CompleteCommit",
    "CompleteAbort",
    "Dead",
    "PrepareEpochFence",
];

pub(crate) struct Listed {
    pub id: String,
    pub producer: Producer,
    pub partitions: Vec<(String, i32)>,
    pub state: &'static str,
    pub started_at: i64,
}

impl TxnCoordinator {
    pub fn list(&self) -> Vec<Listed> {
        let listed = self.transactions.iter().map(|(id, transaction)| Listed {
            id: id.clone(),
            producer: transaction.producer,
            partitions: transaction.partition_list(),
            state: STATE_NAMES[transaction.state as usize],
            started_at: transaction.started_at,
        });
        listed.collect()
    }

    pub fn describe(&self, id: &str) -> Result<TransactionState, ResponseError> {
        let transaction = self.transactions.get(id).ok_or(ResponseError::TransactionalIdNotFound)?;
        let topics = transaction.partitions.iter().map(|(topic, indexes)| {
            let topic = TopicData::default().with_topic(StrBytes::from(topic.clone()).into());
            topic.with_partitions(indexes.iter().copied().collect())
        });
        Ok(TransactionState::default()
            .with_transaction_state(STATE_NAMES[transaction.state as usize].into())
            .with_transaction_timeout_ms(transaction.timeout_ms)
            .with_transaction_start_time_ms(transaction.started_at)
            .with_producer_id(transaction.producer.id.into())
            .with_producer_epoch(transaction.producer.epoch)
            .with_topics(topics.collect()))
    }
}
