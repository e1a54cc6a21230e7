//! Produce and InitProducerId.

use bytes::Bytes;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ApiVersionsRequest, InitProducerIdRequest, ProduceRequest};
use wire::{Batch, Codec, Record, text};

use crate::run::{Run, TIMEOUT_MS, Topic};

/// The time of the records in every script.
pub const TIME: i64 = 1_700_000_000_000;

/// A batch of keyed records, written at `TIME` plus each of these milliseconds.
pub fn batch(times: &[i64]) -> Batch {
    Batch::new(
        times
            .iter()
            .map(|time| Record::new(format!("value {time}")).with_key("key").with_timestamp(TIME + time)),
    )
}

pub fn request(topic: &Topic, partition: i32, records: Bytes) -> ProduceRequest {
    let data = PartitionProduceData::default().with_index(partition).with_records(Some(records));
    let data = TopicProduceData::default()
        .with_name(text(&topic.name))
        .with_topic_id(topic.id)
        .with_partition_data(vec![data]);
    ProduceRequest::default().with_acks(-1).with_timeout_ms(TIMEOUT_MS).with_topic_data(vec![data])
}

pub fn produce(run: &mut Run) {
    let topic = run.topic("plain", &[&[0, 1], &[0, 2], &[1, 0], &[2, 1]], &[("max.message.bytes", "2000")]);
    let strict = run.topic(
        "strict",
        &[&[0]],
        &[("min.insync.replicas", "2"), ("message.timestamp.type", "LogAppendTime")],
    );
    let missing = run.missing_topic();
    let two = |topic, partition| request(topic, partition, batch(&[0, 1]).encode());

    run.ask("acks all", 0, &two(&topic, 0));
    run.ask("acks 1", 0, &two(&topic, 0).with_acks(1));
    run.ask("acks 2", 0, &two(&topic, 0).with_acks(2));
    for codec in Codec::ALL {
        run.ask(&format!("codec {codec:?}"), 0, &request(&topic, 1, batch(&[0]).with_codec(codec).encode()));
    }
    run.ask("append time, and more in-sync replicas asked for than exist", 0, &two(&strict, 0));
    run.ask("to a follower", 0, &two(&topic, 2));
    run.ask("to a broker without the partition", 0, &two(&topic, 3));
    run.ask("no such partition", 0, &two(&topic, 9));
    run.ask("negative partition", 0, &two(&topic, -1));
    run.ask("no such topic", 0, &two(&missing, 0));
    run.ask("no topics", 0, &two(&topic, 0).with_topic_data(vec![]));

    let mut several = two(&topic, 1);
    several.topic_data[0].partition_data.extend(two(&topic, 2).topic_data.remove(0).partition_data);
    several.topic_data.extend(two(&missing, 0).topic_data);
    run.ask("good and bad partitions together", 0, &several);

    let large = Batch::new([Record::new([7; 3000]).with_timestamp(TIME)]);
    run.ask("over the size limit", 0, &request(&topic, 1, large.encode()));
    run.ask("under it once compressed", 0, &request(&topic, 1, large.with_codec(Codec::Gzip).encode()));

    let group = run.group("any");
    let internal = run.await_topic("__consumer_offsets", run.client().partition_count("__consumer_offsets"));
    run.ask("to an internal topic", group.coordinator, &two(&internal, 0));

    for (step, partition) in [("acks 0", 1), ("acks 0 with an error", 9)] {
        let mut connection = run.client().broker(0);
        connection.send(run.version, &two(&topic, partition).with_acks(0)).expect("the request is sent");
        let next_is_answered = connection.call(0, &ApiVersionsRequest::default()).is_ok();
        run.note(&format!("{step}: the connection stays open and in step"), &next_is_answered);
    }
    run.ask("after acks 0", 0, &two(&topic, 1));
}

pub fn produce_bad_batches(run: &mut Run) {
    let topic = run.topic("plain", &[&[0]], &[]);
    let good = || batch(&[0, 1, 2]);
    let tampered = |batch: Batch, change: fn(&mut Vec<u8>)| {
        let mut bytes = batch.encode().to_vec();
        change(&mut bytes);
        bytes
    };
    let gzipped = |batch: Batch| batch.with_codec(Codec::Gzip);
    let mut gap = good();
    gap.records[1].offset = 5;
    let mut moved = Batch { base_offset: 5, ..good() };
    moved.records.iter_mut().for_each(|record| record.offset += 5);

    let cases: Vec<(&str, Bytes)> = vec![
        ("no bytes", Bytes::new()),
        ("a few bytes", good().encode().slice(..8)),
        ("half a header", good().encode().slice(..30)),
        ("cut short", good().encode().slice(..70)),
        ("wrong checksum", tampered(good(), |bytes| bytes[70] ^= 1).into()),
        ("size too small for a header", tampered(good(), |bytes| bytes[11] = 5).into()),
        ("negative size", tampered(good(), |bytes| bytes[8] = 0xff).into()),
        ("two batches", [good().encode(), good().encode()].concat().into()),
        ("format 1", Batch { magic: 1, ..good() }.encode()),
        ("format 3", Batch { magic: 3, ..good() }.encode()),
        ("unknown codec", Batch { flags: 7, ..good() }.encode()),
        ("not really gzip", Batch { flags: 1, ..good() }.encode()),
        ("not really snappy", Batch { flags: 2, ..good() }.encode()),
        ("not really lz4", Batch { flags: 3, ..good() }.encode()),
        ("no records", batch(&[]).encode()),
        ("base offset not 0", moved.encode()),
        ("count differs from the offset range", Batch { last_offset_delta: 7, ..good() }.encode()),
        ("fewer records than counted", Batch { count: 4, last_offset_delta: 3, ..good() }.encode()),
        (
            "fewer compressed records than counted",
            Batch { count: 4, last_offset_delta: 3, ..gzipped(good()) }.encode(),
        ),
        ("more records than counted", Batch { count: 2, last_offset_delta: 1, ..good() }.encode()),
        ("record longer than the batch", Batch::seal(tampered(good(), |bytes| bytes[61] = 0x7e))),
        ("control batch", Batch { flags: Batch::CONTROL, ..good() }.encode()),
        ("producer id without a sequence", good().with_producer(7, 0, -1).encode()),
        (
            "transactional without a transactional id",
            Batch { flags: Batch::TRANSACTIONAL, ..good().with_producer(7, 0, 0) }.encode(),
        ),
        ("claims append time", Batch { flags: Batch::LOG_APPEND_TIME, ..good() }.encode()),
        ("far in the future", batch(&[0, 900_000_000_000]).encode()),
        ("gap in the offsets", gap.encode()),
        ("gap in the compressed offsets", gzipped(gap).encode()),
        ("bytes after the batch", [good().encode(), Bytes::from_static(b"abc")].concat().into()),
    ];
    for (step, records) in cases {
        run.ask(step, 0, &request(&topic, 0, records));
    }
    run.ask("a good batch after them", 0, &request(&topic, 0, good().encode()));

    let fussy = [("cleanup.policy", "compact"), ("message.timestamp.before.max.ms", "1000")];
    let fussy = run.topic("fussy", &[&[0]], &fussy);
    let keyless = Batch::new([Record::new("a").with_key("k"), Record::new("b"), Record::new("c")]);
    run.ask("no key on a compacted topic", 0, &request(&fussy, 0, keyless.encode()));
    run.ask("no key, compressed", 0, &request(&fussy, 0, gzipped(keyless).encode()));
    run.ask("too far in the past", 0, &request(&fussy, 0, good().encode()));
}

pub fn produce_idempotently(run: &mut Run) {
    let topic = run.topic("plain", &[&[0]], &[]);
    let [producer, late, wrapping] = [(); 3].map(|()| run.client().new_producer_id());
    let mut send = |step: &str, producer, epoch, sequence| {
        run.ask(
            step,
            0,
            &request(&topic, 0, batch(&[0, 1]).with_producer(producer, epoch, sequence).encode()),
        );
    };
    for sequence in [0, 2, 4, 6, 8, 10] {
        send(&format!("sequence {sequence}"), producer, 0, sequence);
    }
    send("the last again", producer, 0, 10);
    send("the fifth last again", producer, 0, 2);
    send("the sixth last again", producer, 0, 0);
    send("overlapping the last", producer, 0, 11);
    send("a gap", producer, 0, 20);
    send("a new epoch that goes on counting", producer, 1, 12);
    send("a new epoch from 0", producer, 1, 0);
    send("the old epoch", producer, 0, 12);
    send("an unknown producer that starts late", late, 0, 40);
    send("up to the last sequence", wrapping, 0, i32::MAX - 1);
    send("round to 0", wrapping, 0, 0);
}

pub fn init_producer_id(run: &mut Run) {
    let request =
        InitProducerIdRequest::default().with_transactional_id(None).with_transaction_timeout_ms(60_000);
    let first = run.ask_until("a new producer", 0, &request, |reply| reply.error_code == 0).producer_id;
    let second =
        run.ask_until("another, from another broker", 1, &request, |reply| reply.error_code == 0).producer_id;
    run.note("their ids differ", &(first != second));
    run.ask("no timeout", 0, &request.clone().with_transaction_timeout_ms(-1));
    run.ask("an empty transactional id", 0, &request.clone().with_transactional_id(Some(text(""))));
    if run.version >= 3 {
        let again =
            run.ask("with its old id", 0, &request.clone().with_producer_id(first).with_producer_epoch(0));
        run.note("it gets a new id", &(again.producer_id != first));
        run.ask("an id without an epoch", 0, &request.clone().with_producer_id(first));
        run.ask("an epoch without an id", 0, &request.with_producer_epoch(0));
    }
}
