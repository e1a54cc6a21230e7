//! Ordering, retries, rebalances and control of listeners.

mod compression;
mod control;
mod control_from_within;
mod failures;
mod fetching;
mod lifecycle;
mod offsets;
mod ordering;
mod rebalances;
mod recreation;
mod retry_topics;
mod topics;
mod transactional;

use std::time::Duration;

use kafka_listen::prelude::*;
use kafka_listen::{Error, ListenerState, ProblemKind, SeekTo};
use support::listening::*;
use support::{Kafka, Record, logs, unique, wait};

const HOUR: Duration = Duration::from_secs(3600);

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}
