//! What the service and the tests that run it share, and the checker that judges a run.

pub mod check;
pub mod journal;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// What the service prints once its window of unsettled records is full.
pub const WINDOW_FULL: &str = "the window is full";

/// Ends the value of a numbered record that is to be handled at the service's `pace`. The others take almost no time.
pub const SLOW: &str = " slow";

/// Keys in each partition.
const KEYS: u64 = 97;

/// What the listener runs one at a time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
pub enum Order {
    Partition,
    Key,
    None,
}

/// What the service's handler does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
pub enum Handling {
    /// Works, and fails at random.
    Automatic,
    /// Likewise, and answers its acknowledgment in every way that there is.
    Manual,
    /// Copies each record to the [`output_topic`] in a transaction, and then fails at random.
    Transactional,
    /// Does not return until the service reads a line from its input, and from then on returns at once.
    Blocked,
    /// Notes the number in each value, for a topic whose offsets are used more than once.
    Numbered,
    /// Likewise, in transactions.
    NumberedTransactional,
}

/// The service's one argument, as JSON.
#[derive(Debug, Clone, Deserialize, Serialize)]
pub struct Setup {
    pub servers: String,
    pub topic: String,
    pub group: String,
    pub order: Order,
    pub handling: Handling,
    /// Roughly how many records a second one member handles.
    pub pace: u32,
    pub properties: Vec<(String, String)>,
    /// Holds the journal and each member's log.
    pub folder: PathBuf,
    pub member: u16,
    pub seed: u64,
}

/// The key of the record at an offset. Its spacing is uneven, so a key can come twice in a row.
pub fn key_at(offset: i64) -> u64 {
    fastrand::Rng::with_seed(offset.unsigned_abs()).u64(..KEYS)
}

/// Whether the record at an offset always fails, and so belongs on the dead-letter topic.
pub fn is_poison(offset: i64) -> bool {
    offset % 1_000 == 99
}

/// Where a transactional service writes.
pub fn output_topic(input: &str) -> String {
    format!("{input}-out")
}

/// The value of the record at a place, by which its dead letter is known.
pub fn value_at(partition: i32, offset: i64) -> String {
    format!("{partition}:{offset}")
}
