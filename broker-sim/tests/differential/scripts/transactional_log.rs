//! Transactions as a partition's leader sees them: Produce, Fetch, ListOffsets, DescribeProducers and
//! WriteTxnMarkers.

use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use kafka_protocol::messages::{DescribeProducersRequest, ProduceRequest, WriteTxnMarkersRequest};
use wire::{Batch, Record, Transactional, text, wait};

use super::fetch;
use super::log_offsets::list_request;
use super::produce::{self, TIME};
use crate::run::{Run, Topic};

const READ_COMMITTED: i8 = 1;
const LATEST: i64 = -1;

fn producer(run: &mut Run, name: &str) -> Transactional {
    run.client().transactional(&run.name(name))
}

fn record(time: i64) -> [Record; 1] {
    [Record::new("value").with_timestamp(TIME + time)]
}

fn end(run: &Run, producer: &Transactional, commit: bool, topic: &Topic, end_offset: i64) {
    producer.end(commit);
    wait::equal("the end of the log", end_offset, || run.client().end_offset(&topic.name, 0));
}

/// One producer aborts 0 to 3, the other commits 1 to 2, and then has a transaction open from 4 on.
fn interleaved(run: &mut Run) -> (Topic, [Transactional; 2]) {
    let topic = run.topic("log", &[&[0, 1], &[1, 0], &[2, 1]], &[]);
    let [mut aborting, mut committing] = ["aborting", "committing"].map(|name| producer(run, name));
    aborting.write(&topic.name, 0, record(0));
    committing.write(&topic.name, 0, record(1));
    end(run, &committing, true, &topic, 3);
    end(run, &aborting, false, &topic, 4);
    committing.write(&topic.name, 0, record(2));
    run.client().write_batch(&topic.name, 0, &produce::batch(&[3]));
    (topic, [aborting, committing])
}

/// Producer ids differ between clusters, so the transcripts get each one's place in `producers`.
fn place(producers: &[Transactional], id: i64) -> i64 {
    producers.iter().position(|producer| producer.producer_id == id).map_or(id, |place| place as i64)
}

pub fn produce_in_transactions(run: &mut Run) {
    let topic = run.topic("log", &[&[0, 1], &[0, 2], &[1, 0]], &[]);
    let mut old = producer(run, "id");
    let send = |id: &str, partition, batch: &Batch| -> ProduceRequest {
        produce::request(&topic, partition, batch.encode()).with_transactional_id(Some(text(id)))
    };
    let (id, first) = (old.id.clone(), old.next_batch(&topic.name, 0, record(0)));
    run.ask("no open transaction", 0, &send(&id, 0, &first));
    old.write(&topic.name, 0, record(0));
    run.ask("a repeat", 0, &send(&id, 0, &first));
    let second = old.next_batch(&topic.name, 0, record(1));
    run.ask("a gap", 0, &send(&id, 0, &Batch { base_sequence: 5, ..second.clone() }));
    run.ask("not marked as transactional", 0, &send(&id, 0, &Batch { flags: 0, ..second.clone() }));
    run.ask("a partition that was not added", 0, &send(&id, 1, &first));
    run.ask("to a follower", 0, &send(&id, 2, &first));
    run.ask("an unknown id", 0, &send(&run.name("unknown"), 1, &first));
    let stranger = Batch { producer_id: old.producer_id + 500, ..first.clone() };
    run.ask("another producer id", 0, &send(&id, 1, &stranger));
    run.ask("a later epoch", 0, &send(&id, 1, &Batch { producer_epoch: 9, ..first.clone() }));
    let mut both = send(&id, 0, &second);
    both.topic_data[0].partition_data.extend(send(&id, 1, &stranger).topic_data.remove(0).partition_data);
    run.ask("two producers", 0, &both);

    end(run, &old, true, &topic, 2);
    old.add(&topic.name, 1);
    run.ask("after the end", 0, &send(&id, 0, &second));
    old.add(&topic.name, 0);
    run.ask("the sequence goes on in the next transaction", 0, &send(&id, 0, &second));
    let new = producer(run, "id");
    run.ask("fenced", 0, &send(&id, 0, &Batch { base_sequence: 2, ..second }));
    new.add(&topic.name, 0);
    let anew = new.next_batch(&topic.name, 0, record(2));
    run.ask(
        "a new epoch that does not start at 0",
        0,
        &send(&id, 0, &Batch { base_sequence: 2, ..anew.clone() }),
    );
    run.ask("a new epoch", 0, &send(&id, 0, &anew));
}

pub fn fetch_transactions(run: &mut Run) {
    let (topic, producers) = interleaved(run);
    let ask = |run: &mut Run, step: &str, isolation_level, offset| {
        let request = fetch::request(&topic, &[(0, offset)]).with_isolation_level(isolation_level);
        let mut found = run.call(0, &request).responses.remove(0).partitions.remove(0);
        let mut batches =
            Batch::decode_all(&found.records.take().unwrap_or_default()).expect("the batches are valid");
        for batch in &mut batches {
            batch.producer_id = place(&producers, batch.producer_id);
            if batch.flags & Batch::CONTROL != 0 {
                // A marker has the broker's time, and the leader epoch of the coordinator's partition.
                (batch.base_timestamp, batch.max_timestamp, batch.records[0].timestamp) = (0, 0, 0);
                batch.records[0].value =
                    batch.records[0].value.as_ref().map(|value| vec![0; value.len()].into());
            }
        }
        for aborted in found.aborted_transactions.iter_mut().flatten() {
            aborted.producer_id.0 = place(&producers, aborted.producer_id.0);
        }
        run.note(step, &found);
        run.note(&format!("{step}: records"), &batches);
    };
    ask(run, "uncommitted", 0, 0);
    for offset in [0, 3, 4, 5, 6, 7] {
        ask(run, &format!("committed from {offset}"), READ_COMMITTED, offset);
    }
    end(run, &producers[1], false, &topic, 7);
    for offset in [0, 4, 7] {
        ask(run, &format!("after the second abort, from {offset}"), READ_COMMITTED, offset);
    }
}

pub fn list_stable_offsets(run: &mut Run) {
    let topic = run.topic("log", &[&[0, 1]], &[]);
    run.client().write_batch(&topic.name, 0, &produce::batch(&[0]));
    producer(run, "id").write(&topic.name, 0, record(5));
    let levels = if run.version >= 2 { 0..=READ_COMMITTED } else { 0..=0 };
    for (level, time) in levels.flat_map(|level| [LATEST, TIME, TIME + 5].map(|time| (level, time))) {
        let request = list_request(&topic, 0, time).with_isolation_level(level);
        run.ask(&format!("time {time} at isolation level {level}"), 0, &request);
    }
}

fn describe(
    run: &mut Run,
    step: &str,
    broker: i32,
    topic: &str,
    partitions: &[i32],
    producers: &[Transactional],
) {
    let topic = TopicRequest::default().with_name(text(topic)).with_partition_indexes(partitions.to_vec());
    let mut reply = run.call(broker, &DescribeProducersRequest::default().with_topics(vec![topic]));
    for partition in &mut reply.topics[0].partitions {
        for state in &mut partition.active_producers {
            state.producer_id.0 = place(producers, state.producer_id.0);
            // Those of a marker are the cluster's own.
            state.last_timestamp = state.last_timestamp.min(TIME + 1000);
            state.coordinator_epoch = state.coordinator_epoch.min(0);
        }
        partition.active_producers.sort_by_key(|state| state.producer_id);
    }
    run.note(step, &reply);
}

pub fn describe_producers(run: &mut Run) {
    let (topic, producers) = interleaved(run);
    describe(run, "led, followed, elsewhere and unknown", 0, &topic.name, &[0, 1, 2, 9], &producers);
    describe(run, "on a follower", 1, &topic.name, &[0], &producers);
    describe(run, "no such topic", 0, &run.missing_topic().name, &[0], &producers);
    describe(run, "a bad name", 0, "a/b", &[0], &producers);
}

pub fn write_txn_markers(run: &mut Run) {
    let (topic, producers) = interleaved(run);
    let open = &producers[1];
    let abort = |run: &mut Run, step: &str, name: &str, partitions: &[i32], epoch, coordinator_epoch| {
        let marked = WritableTxnMarkerTopic::default()
            .with_name(text(name))
            .with_partition_indexes(partitions.to_vec());
        let marker = WritableTxnMarker::default()
            .with_producer_id(open.producer_id.into())
            .with_producer_epoch(epoch)
            .with_coordinator_epoch(coordinator_epoch)
            .with_topics(vec![marked]);
        let mut reply = run.call(0, &WriteTxnMarkersRequest::default().with_markers(vec![marker]));
        for marker in &mut reply.markers {
            marker.producer_id.0 = place(&producers, marker.producer_id.0);
            marker.topics.iter_mut().for_each(|it| it.partitions.sort_by_key(|it| it.partition_index));
        }
        run.note(step, &reply);
    };
    abort(run, "followed, elsewhere and unknown", &topic.name, &[1, 2, 9], open.epoch, 1000);
    abort(run, "no such topic", &run.missing_topic().name, &[0], open.epoch, 1000);
    abort(run, "an abort", &topic.name, &[0], open.epoch + 1, 1000);
    abort(run, "an older producer", &topic.name, &[0], open.epoch, 1000);
    abort(run, "an older coordinator", &topic.name, &[0], open.epoch + 1, 999);
    abort(run, "a repeat", &topic.name, &[0], open.epoch + 1, 1000);
    describe(run, "afterwards", 0, &topic.name, &[0], &producers);
    run.ask("the stable offset", 0, &list_request(&topic, 0, LATEST).with_isolation_level(READ_COMMITTED));
}
