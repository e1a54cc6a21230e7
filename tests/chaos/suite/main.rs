//! Tests that run `chaos-service` as several processes. The ignored ones are the long runs:
//!
//! ```sh
//! cargo test --release -p chaos --test processes -- --ignored --nocapture --test-threads 1
//! ```
//!
//! Under `tests/kafka/kafka run --brokers 3 --` they run on Apache Kafka, and kill its brokers.

mod brokers;
mod changing_logs;
mod exactly_once;
mod fleet;
#[cfg(target_os = "linux")]
mod memory;
mod rolling;
mod slow_link;
mod storm;
