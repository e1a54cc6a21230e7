//! `Batch` handlers. Each test writes its records as one Kafka batch before it starts, so they are fetched together.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use kafka_listen::prelude::*;
use parking_lot::Mutex;
use support::Record;

use super::{Notes, Seen, Stage};

fn numbers(count: u32) -> Stage {
    Stage::with((0..count).map(|number| number.to_string()))
}

fn joined(batch: &Batch<String>) -> String {
    batch.values().cloned().collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn batches_hold_one_partition_in_order_up_to_their_size() {
    #[kafka_listener(topic = "${topic}", batch(max = 40))]
    async fn keep(batch: Batch<Text<i64>>, State(seen): State<Seen<Batch<Text<i64>>>>) {
        seen.push(batch);
    }

    let stage = Stage::new(3);
    for partition in 0..3 {
        stage.kafka.write(&stage.topic, partition, (0..100).map(|number| number.to_string()));
    }
    let seen = Seen::<Batch<Text<i64>>>::default();
    stage.run_app(stage.app().state(seen.clone()).listeners(listeners![keep])).await;

    let mut by_partition = BTreeMap::<i32, Vec<i64>>::new();
    for batch in seen.all() {
        assert!(
            batch
                .iter()
                .all(|record| record.partition() == batch[0].partition()
                    && record.offset() == record.value().0)
        );
        by_partition.entry(batch[0].partition()).or_default().extend(batch.values().map(|value| value.0));
    }
    assert_eq!(by_partition, (0..3).map(|partition| (partition, (0..100).collect())).collect());
    assert_eq!(seen.all().iter().map(|batch| batch.len()).max(), Some(40));
}

#[tokio::test]
async fn a_batch_waits_to_fill_but_only_so_long() {
    fn note(batch: Batch<String>, State(notes): State<Notes>) {
        notes.push(joined(&batch));
    }
    let waiting = |wait| {
        Listener::builder("waits").topic("${topic}").batch_max(3).batch_wait(wait).blocking_handler(note)
    };

    let stage = Stage::with(["a"]);
    let app = stage.app().listener(waiting(Duration::from_secs(3600))).start().await.unwrap();
    for value in ["b", "c", "d"] {
        stage.kafka.write(&stage.topic, 0, [value]);
    }
    stage.notes.reaches(1).await;
    app.shutdown().await.unwrap();
    assert_eq!(stage.notes.all(), ["a b c"]);
    assert_eq!(stage.run(waiting(Duration::from_millis(50))).await, ["a b c", "d"]);
}

#[tokio::test]
async fn a_named_failure_settles_what_came_before_and_costs_only_that_record_its_attempts() {
    #[kafka_listener(topic = "${topic}", attempts = 3)]
    async fn store(
        batch: Batch<Text<u32>>,
        Attempt(attempt): Attempt,
        State(notes): State<Notes>,
    ) -> Result<()> {
        for (index, Text(number)) in batch.into_values().enumerate() {
            notes.push(number.to_string());
            match number {
                2 => Err("never works").failed_at(index)?,
                4 => Err("hopeless").permanent().failed_at(index)?,
                0 if attempt == 1 => Err("works next time").failed_at(index)?,
                _ => {}
            }
        }
        Ok(())
    }

    let stage = numbers(6);
    assert_eq!(stage.run(listener!(store)).await, ["0", "0", "1", "2", "2", "2", "3", "4", "5"]);
    assert_eq!(stage.dead_values(), ["2", "4"]);
}

#[tokio::test]
async fn an_unnamed_failure_splits_the_batch_until_the_bad_records_stand_alone() {
    #[kafka_listener(topic = "${topic}", attempts = 2)]
    async fn all_or_nothing(batch: Batch<Text<u32>>, State(notes): State<Notes>) -> Result<()> {
        ensure!(batch.values().all(|number| number.0 != 17), "a constraint is violated");
        assert!(batch.values().all(|number| number.0 != 70), "the driver panics");
        if batch.values().any(|number| number.0 == 71) {
            Err(Permanent::new("one of these is hopeless"))?;
        }
        batch.values().for_each(|number| notes.push(number.to_string()));
        Ok(())
    }

    let stage = numbers(100);
    let good: Vec<_> =
        (0..100).filter(|number| ![17, 70, 71].contains(number)).map(|number| number.to_string()).collect();
    assert_eq!(stage.run(listener!(all_or_nothing)).await, good);
    assert_eq!(stage.dead_values(), ["17", "70", "71"]);
}

#[tokio::test]
async fn an_index_past_the_end_counts_as_no_index() {
    #[kafka_listener(topic = "${topic}", attempts = 1)]
    async fn miscounts(batch: Batch<String>, State(notes): State<Notes>) -> Result<(), FailedAt> {
        if batch.values().any(|value| value == "2") {
            return Err(FailedAt::new(batch.len(), "off by some"));
        }
        batch.into_values().for_each(|value| notes.push(value));
        Ok(())
    }

    let stage = numbers(4);
    assert_eq!(stage.run(listener!(miscounts)).await, ["0", "1", "3"]);
    assert_eq!(stage.dead_values(), ["2"]);
}

#[tokio::test]
async fn undecodable_and_filtered_records_leave_the_batch_and_the_rest_are_handled_once() {
    #[kafka_listener(topic = "${topic}")]
    async fn sum(batch: Batch<Text<u32>>, State(notes): State<Notes>) {
        batch.values().for_each(|number| notes.push(number.to_string()));
    }

    let stage = Stage::with(["1", "-", "2", "two and a half", "3", "-", "π", "4"]);
    assert_eq!(
        stage.run(listener!(sum).filter(|record| record.value() != Some(b"-"))).await,
        ["1", "2", "3", "4"]
    );
    assert_eq!(stage.dead_values(), ["two and a half", "π"]);
}

#[tokio::test]
async fn a_manual_batch_is_acknowledged_in_part_and_nacked_at_a_record() {
    #[kafka_listener(topic = "${topic}", attempts = 2, batch(max = 6, wait = "200ms"))]
    async fn manual(batch: Batch<String>, State(notes): State<Notes>, ack: Acknowledgment) {
        let is_first_call = notes.all().is_empty();
        let bad = batch.values().position(|value| value == "3");
        let handled = if is_first_call { 2 } else { bad.map_or(batch.len(), |bad| bad + 1) };
        batch.values().take(handled).for_each(|value| notes.push(value));
        match bad {
            _ if is_first_call => ack.acknowledge_through(1),
            Some(bad) => ack.nack_at(bad, Duration::from_millis(1)),
            None => ack.acknowledge(),
        }
    }

    let stage = numbers(6);
    assert_eq!(stage.run(listener!(manual)).await, ["0", "1", "2", "3", "3", "4", "5"]);
    assert_eq!(stage.dead_values(), ["3"]);
}

#[tokio::test]
async fn in_manual_mode_a_named_failure_settles_nothing() {
    #[kafka_listener(topic = "${topic}", attempts = 1)]
    async fn manual(
        batch: Batch<String>,
        State(notes): State<Notes>,
        ack: Acknowledgment,
    ) -> Result<(), FailedAt> {
        if let Some(bad) = batch.values().position(|value| value == "2") {
            return Err(FailedAt::new(bad, "refused"));
        }
        batch.into_values().for_each(|value| notes.push(value));
        ack.acknowledge();
        Ok(())
    }

    let stage = numbers(4);
    assert_eq!(stage.run(listener!(manual)).await, ["0", "1", "3"]);
    assert_eq!(stage.dead_values(), ["2"]);
}

#[tokio::test]
async fn under_key_order_batches_overlap_but_a_key_is_in_one_at_a_time() {
    #[derive(Default)]
    struct Keys {
        busy: HashSet<u32>,
        calls_now: usize,
        most_calls: usize,
        clashes: usize,
        handled: BTreeMap<u32, Vec<u32>>,
    }
    const KEYS: u32 = 23;

    #[kafka_listener(topic = "${topic}", ordering = key, concurrency = 4, batch(max = 5))]
    async fn keyed(
        batch: Batch<Text<u32>>,
        Attempt(attempt): Attempt,
        State(keys): State<Arc<Mutex<Keys>>>,
    ) -> Result<()> {
        let ours: HashSet<u32> = batch.values().map(|number| number.0 % KEYS).collect();
        {
            let keys = &mut *keys.lock();
            keys.clashes += ours.iter().filter(|key| !keys.busy.insert(**key)).count();
            keys.calls_now += 1;
            keys.most_calls = keys.most_calls.max(keys.calls_now);
        }
        tokio::time::sleep(Duration::from_millis(fastrand::u64(1..4))).await;
        let mut keys = keys.lock();
        keys.busy.retain(|key| !ours.contains(key));
        keys.calls_now -= 1;
        ensure!(attempt > 1 || batch.values().all(|number| number.0 % 50 != 0), "fails at first");
        batch
            .into_values()
            .for_each(|Text(number)| keys.handled.entry(number % KEYS).or_default().push(number));
        Ok(())
    }

    let stage = Stage::with(
        (0..500).map(|number| Record::new(number.to_string()).with_key((number % KEYS).to_string())),
    );
    let keys = Arc::<Mutex<Keys>>::default();
    stage.run_app(stage.app().state(keys.clone()).listeners(listeners![keyed])).await;

    let keys = keys.lock();
    assert_eq!(keys.clashes, 0);
    assert!((2..=4).contains(&keys.most_calls), "{} calls at once", keys.most_calls);
    assert_eq!(
        keys.handled,
        (0..KEYS).map(|key| (key, (key..500).step_by(KEYS as usize).collect())).collect()
    );
}
