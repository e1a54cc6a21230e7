//! Fetch, and through it what the log makes of the batches that it is given.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use wire::{Batch, Codec, Record, text};

use super::produce::{TIME, batch};
use super::replicas::move_leader;
use crate::run::{Pending, Run, TIMEOUT_MS, Topic};

pub fn request(topic: &Topic, offsets: &[(i32, i64)]) -> FetchRequest {
    let partitions = offsets.iter().map(|&(partition, offset)| {
        FetchPartition::default()
            .with_partition(partition)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20)
    });
    let topic = FetchTopic::default()
        .with_topic(text(&topic.name))
        .with_topic_id(topic.id)
        .with_partitions(partitions.collect());
    FetchRequest::default().with_topics(vec![topic])
}

fn changed(mut request: FetchRequest, change: impl Fn(&mut FetchPartition)) -> FetchRequest {
    request.topics[0].partitions.iter_mut().for_each(change);
    request
}

pub fn ask(run: &mut Run, step: &str, broker: i32, request: &FetchRequest) -> FetchResponse {
    let pending = run.begin(broker, request);
    end(run, step, pending)
}

/// Writes down the records as batches, not as bytes. The protocol lets a broker add part of one more batch.
fn end(run: &mut Run, step: &str, pending: Pending<FetchRequest>) -> FetchResponse {
    let mut reply = run.receive(pending);
    let mut batches = BTreeMap::new();
    if let Ok(reply) = &mut reply {
        for partition in reply.responses.iter_mut().flat_map(|topic| &mut topic.partitions) {
            if let Some(records) = &mut partition.records {
                let decoded = Batch::decode_all(&std::mem::take(records)).expect("the batches are valid");
                batches.insert(partition.partition_index, decoded);
            }
        }
        if reply.session_id != 0 {
            run.alias(format!("session_id: {},", reply.session_id), "session_id: <session>,");
        }
    }
    run.note(step, &reply);
    run.note(&format!("{step}: records"), &batches);
    reply.unwrap_or_default()
}

pub fn fetch(run: &mut Run) {
    let topic = run.topic("plain", &[&[0, 1], &[0, 2], &[1, 0], &[2, 1]], &[]);
    for (partition, times) in [(0, [0, 1]), (0, [2, 3]), (0, [4, 5]), (1, [6, 7]), (2, [8, 9])] {
        run.client().write_batch(&topic.name, partition, &batch(&times));
    }
    let at = |partition, offset| request(&topic, &[(partition, offset)]);
    let both = || request(&topic, &[(0, 0), (1, 0)]);

    ask(run, "from the start", 0, &at(0, 0));
    ask(run, "inside a batch", 0, &at(0, 3));
    ask(run, "at the end", 0, &at(0, 6));
    ask(run, "past the end", 0, &at(0, 7));
    ask(run, "negative offset", 0, &at(0, -1));
    ask(run, "read committed", 0, &at(0, 4).with_isolation_level(1));
    ask(run, "two partitions", 0, &both());
    ask(run, "a first batch over the partition's limit", 0, &changed(both(), |p| p.partition_max_bytes = 1));
    ask(run, "a first batch over the reply's limit", 0, &both().with_max_bytes(1));
    ask(run, "room for a batch and a half", 0, &changed(both(), |p| p.partition_max_bytes = 150));
    ask(run, "from a broker without the partition", 0, &at(3, 0));
    ask(run, "no such partition", 0, &at(9, 0));
    ask(run, "no such topic", 0, &request(&run.missing_topic(), &[(0, 0)]));
    ask(run, "no topics", 0, &FetchRequest::default());
    // From version 11 a follower answers too, up to the high watermark that it has heard of.
    let follower_is_current = |reply: &FetchResponse| {
        let partition = &reply.responses[0].partitions[0];
        partition.error_code != 0 || partition.high_watermark == 2
    };
    run.call_until(0, &at(2, 0), follower_is_current);
    ask(run, "from a follower", 0, &at(2, 0));

    let patient = |request: FetchRequest, wait_ms| request.with_min_bytes(1).with_max_wait_ms(wait_ms);
    ask(run, "a long poll that runs out", 0, &patient(at(0, 6), 50));
    ask(run, "a long poll for more than there is", 0, &patient(at(0, 4), 50).with_min_bytes(100_000));
    ask(run, "a long poll with an error", 0, &patient(request(&topic, &[(0, 6), (1, 99)]), i32::MAX));
    let parked = run.begin(0, &patient(at(1, 2), TIMEOUT_MS));
    run.client().write_batch(&topic.name, 1, &batch(&[10]));
    end(run, "a long poll that a write ends", parked);

    run.client().delete_records(&topic.name, 0, 3);
    ask(run, "before the start", 0, &at(0, 2));
    ask(run, "a start inside a batch", 0, &at(0, 3));

    if run.version >= 9 {
        let epoch = move_leader(run, &topic, 0, &[1, 0]);
        run.client().write_batch(&topic.name, 0, &batch(&[11]));
        for (step, epoch) in
            [("an old epoch", epoch - 1), ("the present epoch", epoch), ("a later epoch", epoch + 1)]
        {
            ask(run, step, 1, &changed(at(0, 6), |p| p.current_leader_epoch = epoch));
        }
        if run.version >= 12 {
            ask(run, "a log that agrees", 1, &changed(at(0, 6), |p| p.last_fetched_epoch = 0));
            ask(run, "a log that diverges", 1, &changed(at(0, 7), |p| p.last_fetched_epoch = 0));
            ask(run, "a log from the future", 1, &changed(at(0, 7), |p| p.last_fetched_epoch = 9));
        }
    }
}

pub fn fetch_stored_batches(run: &mut Run) {
    let topic = run.topic("plain", &[&[0], &[0], &[0]], &[]);
    let mut odd = Record::tombstone().with_timestamp(TIME).with_header("twice", "1").with_header("twice", "");
    odd.headers.push(("null".to_owned(), None));
    let empty = Record { key: Some(Bytes::new()), ..Record::new("").with_timestamp(-1) };
    let batches = [
        Batch::new([odd, empty]),
        Batch { leader_epoch: 77, ..batch(&[5, 1]) },
        Batch { max_timestamp: TIME + 99, ..batch(&[0, 1]) },
        batch(&[0]).with_producer(run.client().new_producer_id(), 0, 0),
    ];
    batches.iter().for_each(|batch| _ = run.client().write_batch(&topic.name, 0, batch));
    ask(run, "odd records and header fields", 0, &request(&topic, &[(0, 0)]));

    for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4] {
        run.client().write_batch(&topic.name, 1, &batch(&[0, 1]).with_codec(codec));
    }
    ask(run, "codecs", 0, &request(&topic, &[(1, 0)]));
    run.client().write_batch(&topic.name, 2, &batch(&[0]).with_codec(Codec::Zstd));
    ask(run, "zstd", 0, &request(&topic, &[(2, 0)]));

    let stamped = run.topic("stamped", &[&[0]], &[("message.timestamp.type", "LogAppendTime")]);
    for codec in [Codec::None, Codec::Gzip] {
        run.client().write_batch(&stamped.name, 0, &batch(&[0, 1]).with_codec(codec));
    }
    ask(run, "append time", 0, &request(&stamped, &[(0, 0)]));
}

pub fn fetch_sessions(run: &mut Run) {
    let topic = run.topic("plain", &[&[0], &[0]], &[]);
    let both = request(&topic, &[(0, 0), (1, 0)]);
    if run.version < 7 {
        ask(run, "before sessions existed", 0, &both);
        return;
    }
    ask(run, "no such session", 0, &both.clone().with_session_id(12_345).with_session_epoch(1));
    let session = ask(run, "open", 0, &both.clone().with_session_epoch(0)).session_id;
    let next = |request: FetchRequest, epoch| request.with_session_id(session).with_session_epoch(epoch);
    ask(run, "nothing new", 0, &next(FetchRequest::default(), 1));
    run.client().write_batch(&topic.name, 1, &batch(&[0]));
    ask(run, "one partition has records", 0, &next(FetchRequest::default(), 2));
    ask(run, "moved past them", 0, &next(request(&topic, &[(1, 1)]), 3));
    ask(run, "wrong epoch", 0, &next(FetchRequest::default(), 9));
    run.client().write_batch(&topic.name, 0, &batch(&[1]));
    let forgotten = ForgottenTopic::default()
        .with_topic(text(&topic.name))
        .with_topic_id(topic.id)
        .with_partitions(vec![0]);
    ask(
        run,
        "a forgotten partition",
        0,
        &next(FetchRequest::default().with_forgotten_topics_data(vec![forgotten]), 4),
    );
    ask(run, "close", 0, &next(both, -1));
    ask(run, "after closing", 0, &next(FetchRequest::default(), 5));
}

pub fn fetch_from_a_rack(run: &mut Run) {
    let topic = run.topic("plain", &[&[0, 1], &[0, 2]], &[]);
    run.client().write_batch(&topic.name, 0, &batch(&[0, 1]));
    run.client().write_batch(&topic.name, 1, &batch(&[2]));
    let from = |rack: &str, offsets: &[(i32, i64)]| request(&topic, offsets).with_rack_id(text(rack));

    ask(run, "a follower's rack", 0, &from("rack-1", &[(0, 0)]));
    ask(run, "the leader's rack", 0, &from("rack-0", &[(0, 0)]));
    ask(run, "a rack with no replica", 0, &from("rack-2", &[(0, 0)]));
    ask(run, "one partition of two", 0, &from("rack-2", &[(0, 0), (1, 0)]));
    ask(run, "read committed", 0, &from("rack-1", &[(0, 0)]).with_isolation_level(1));
    ask(run, "past the end", 0, &from("rack-1", &[(0, 3)]));
    if run.version < 11 {
        return;
    }
    let at_the_end = from("rack-1", &[(0, 2)]);
    ask(run, "a long poll", 0, &at_the_end.clone().with_min_bytes(1).with_max_wait_ms(i32::MAX));
    ask(run, "a later epoch", 0, &changed(at_the_end.clone(), |p| p.current_leader_epoch = 9));
    if run.version >= 12 {
        ask(run, "a log from the future", 0, &changed(at_the_end.clone(), |p| p.last_fetched_epoch = 9));
    }
    let session = ask(run, "a new session", 0, &at_the_end.with_session_epoch(0)).session_id;
    let next = FetchRequest::default().with_session_id(session).with_session_epoch(1);
    ask(run, "nothing new in the session", 0, &next.with_rack_id(text("rack-1")));

    run.call_until(1, &from("rack-0", &[(0, 0)]), |reply| {
        reply.responses[0].partitions[0].high_watermark == 2
    });
    ask(run, "a follower, from the leader's rack", 1, &from("rack-0", &[(0, 0)]));
}
