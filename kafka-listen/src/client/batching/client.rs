//! What the batching producer needs from a Kafka client.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use crate::client::producer::Outgoing;
use crate::error::{ConfigError, Error, SendError};
use crate::record::TopicName;

/// The leader of a partition that has none.
pub(crate) const NO_LEADER: i32 = -1;

/// The most requests that an idempotent producer may have in flight on a connection.
pub(crate) const MOST_IN_FLIGHT: usize = 5;

/// Makes a client without connecting it. The waker is called when there is something to poll, and must only signal.
pub(crate) type NewBatchClient = Box<dyn Fn(Waker) -> Result<SharedClient, ConfigError> + Send + Sync>;

pub(crate) type SharedClient = Arc<dyn BatchClient>;

/// A producer with one producer id and one connection per broker. It retries a batch until the batch is written,
/// refused or purged, and never gives it new sequence numbers. After any report of a record that was not written, it
/// must get no further batch. Dropping it blocks.
pub(crate) trait BatchClient: Send + Sync {
    /// Waits until the cluster answers.
    fn connect(&self) -> Result<(), Error>;

    /// Waits for the metadata of `topics`, which the broker may create. Returns `None` if no broker has answered.
    fn look_up(&self, topics: &[TopicName], timeout: Duration) -> Option<Leaders>;

    /// Has each batch go out as one request. A partition must have no other batch in this client. The call waits for
    /// the client's threads, unless each batch has only one record.
    fn send(&self, batches: Vec<OutgoingBatch<'_>>);

    /// Adds the reports that have come, without waiting. Each batch gets exactly one.
    fn poll(&self, reports: &mut Vec<BatchReport>);

    /// Gives up on the batches that are not on the wire, and with `in_flight` on the others too. Their reports follow.
    fn purge(&self, in_flight: bool);

    fn fatal_error(&self) -> Option<FatalError>;
}

pub(crate) struct OutgoingBatch<'a> {
    pub(crate) id: u64,
    pub(crate) topic: &'a TopicName,
    pub(crate) partition: i32,
    /// The connection to the partition's leader may not be open.
    pub(crate) is_first_in_a_while: bool,
    pub(crate) records: Box<dyn ExactSizeIterator<Item = Outgoing<'a>> + 'a>,
}

pub(crate) struct BatchReport {
    pub(crate) id: u64,
    /// One for each record that the client took. It may have left the last records, or all of them, unsent.
    pub(crate) deliveries: Vec<Delivery>,
}

#[derive(Debug, Clone)]
pub(crate) enum Delivery {
    Written {
        offset: i64,
        timestamp: i64,
    },
    /// The broker refused the batch because of another record.
    Unwritten,
    /// A record that the client takes for unwritten may still be in the log if its leader changed after appending it.
    Purged {
        possibly_written: bool,
    },
    /// The batch is over the topic's limit.
    TooLarge,
    /// The broker found a record invalid. If that was only one, librdkafka says this of every record in the batch.
    Invalid(Box<SendError>),
    /// This account may not write to the topic.
    Forbidden(Box<SendError>),
    Failed(Box<SendError>),
}

#[derive(Debug, Clone)]
pub(crate) struct FatalError {
    pub(crate) reason: String,
    /// The client has stopped only because a batch failed.
    pub(crate) is_for_a_batch: bool,
}

pub(crate) struct Leaders {
    pub(crate) brokers: usize,
    /// The leader of each partition. A topic that the cluster cannot describe yet is left out.
    pub(crate) topics: Vec<(TopicName, Result<Vec<i32>, SendError>)>,
}
