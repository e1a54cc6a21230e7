//! A handler for logs that change, where a record is known by the number in its value and not by its offset.

use std::time::Duration;

use chaos::journal::Kind;
use chaos::{Order, SLOW};
use kafka_listen::prelude::*;

use crate::{CONCURRENCY, Service};

/// Takes uneven time, so that commits describe records that are done beyond their offsets.
pub async fn handle(record: ConsumerRecord<String>, State(service): State<&'static Service>) {
    let number: i64 = record.value().trim_end_matches(SLOW).parse().expect("the value is a number");
    let mut dice = fastrand::Rng::with_seed(service.setup.seed << 32 ^ number.unsigned_abs());
    if record.value().ends_with(SLOW) {
        let lanes = if service.setup.order == Order::Partition { 2 } else { CONCURRENCY };
        let mean = lanes as f64 / f64::from(service.setup.pace);
        tokio::time::sleep(Duration::from_secs_f64(2.0 * dice.f64() * mean)).await;
    } else if dice.u8(..50) == 0 {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    service.note(Kind::Done, record.partition(), number);
}
