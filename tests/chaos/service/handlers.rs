//! Handlers that take uneven time and fail at random. Each notes its ending before the library can learn of it.

use std::time::Duration;

use anyhow::anyhow;
use chaos::journal::Kind;
use chaos::{Order, is_poison, output_topic, value_at};
use fastrand::Rng;
use kafka_listen::prelude::*;

use crate::{CONCURRENCY, Service};

/// The message of a handler's panic. Any other panic ends the service.
pub const ON_PURPOSE: &str = "failing on purpose";

/// The mean length of a pause. A quicker pace has fewer of them, not shorter ones, so that records still overtake.
const PAUSE: Duration = Duration::from_millis(20);

/// Later attempts succeed, which keeps all but the poison records off the dead-letter topic.
const LAST_FAILING_ATTEMPT: u32 = 3;

type Shared = State<&'static Service>;

/// One handler call, and the dice that decide its fate.
struct Turn {
    service: &'static Service,
    partition: i32,
    offset: i64,
    attempt: u32,
    dice: Rng,
}

impl Turn {
    /// Does the work, and fails in one of the ways that both modes have.
    async fn take(
        service: &'static Service,
        record: ConsumerRecord<String>,
        attempt: u32,
    ) -> anyhow::Result<Self> {
        let (partition, offset) = (record.partition(), record.offset());
        assert_eq!(*record.value(), value_at(partition, offset));
        let place =
            offset.unsigned_abs() << 16 | u64::from(partition.unsigned_abs()) << 8 | u64::from(attempt);
        let dice = Rng::with_seed(Rng::with_seed(service.setup.seed).u64(..) ^ place);
        let mut turn = Self { service, partition, offset, attempt, dice };
        turn.note(Kind::Start);

        let lanes = if service.setup.order == Order::Partition { 2 } else { CONCURRENCY };
        if turn.dice.f64() < lanes as f64 / f64::from(service.setup.pace) / PAUSE.as_secs_f64() {
            turn.pause().await;
        }
        if is_poison(offset) {
            turn.note(Kind::Poison);
            return Err(Permanent::new(ON_PURPOSE).into());
        }
        if turn.fails() {
            turn.note(Kind::Fail);
            return if turn.dice.bool() {
                Err(anyhow!(ON_PURPOSE))
            } else {
                std::panic::panic_any(ON_PURPOSE)
            };
        }
        Ok(turn)
    }

    async fn pause(&mut self) {
        tokio::time::sleep(PAUSE.mul_f64(2.0 * self.dice.f64())).await;
    }

    /// A record that has failed once is likely to fail again.
    fn fails(&mut self) -> bool {
        let one_in = if self.attempt == 1 { 200 } else { 4 };
        self.attempt <= LAST_FAILING_ATTEMPT && self.dice.u32(..one_in) == 0
    }

    fn decline(&mut self, ack: Acknowledgment) {
        if self.dice.bool() { ack.nack(Duration::from_millis(3)) } else { drop(ack) }
    }

    fn note(&self, kind: Kind) {
        self.service.note(kind, self.partition, self.offset);
    }
}

pub async fn automatic(
    record: ConsumerRecord<String>,
    Attempt(attempt): Attempt,
    State(service): Shared,
) -> anyhow::Result<()> {
    Turn::take(service, record, attempt).await?.note(Kind::Done);
    Ok(())
}

pub async fn transactional(
    record: ConsumerRecord<String>,
    attempt: Attempt,
    service: Shared,
    template: KafkaTemplate,
) -> anyhow::Result<()> {
    let output = ProducerRecord::new(output_topic(record.topic()), record.value().clone());
    template.send_record(output.partition(record.partition())).await?;
    automatic(record, attempt, service).await
}

pub async fn manual(
    record: ConsumerRecord<String>,
    Attempt(attempt): Attempt,
    State(service): Shared,
    ack: Acknowledgment,
) -> anyhow::Result<()> {
    let mut turn = Turn::take(service, record, attempt).await?;
    if turn.dice.u32(..10) == 0 {
        turn.note(Kind::Defer);
        tokio::spawn(answer_later(turn, ack));
    } else if turn.fails() {
        turn.note(Kind::Fail);
        turn.decline(ack);
    } else {
        turn.note(Kind::Done);
        ack.acknowledge();
    }
    Ok(())
}

async fn answer_later(mut turn: Turn, ack: Acknowledgment) {
    turn.pause().await;
    if turn.attempt <= LAST_FAILING_ATTEMPT && turn.dice.u32(..20) == 0 {
        return turn.decline(ack);
    }
    turn.note(Kind::LateAck);
    if turn.dice.u32(..20) > 0 {
        ack.acknowledge();
    } else if ack.commit().await.is_ok() {
        turn.note(Kind::Stored);
    }
}

pub async fn blocked(_value: Bytes, State(service): Shared) {
    if !*service.unblocked.borrow() {
        _ = service.unblocked.subscribe().wait_for(|unblocked| *unblocked).await;
    }
}
