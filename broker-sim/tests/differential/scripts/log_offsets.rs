//! ListOffsets, OffsetForLeaderEpoch and DeleteRecords.

use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{DeleteRecordsRequest, ListOffsetsRequest, OffsetForLeaderEpochRequest};
use wire::{Codec, text};

use super::produce::{TIME, batch};
use super::replicas::move_leader;
use crate::run::{Run, TIMEOUT_MS, Topic};

pub const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

pub fn list_request(topic: &Topic, partition: i32, timestamp: i64) -> ListOffsetsRequest {
    let query = ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(timestamp);
    let query = ListOffsetsTopic::default().with_name(text(&topic.name)).with_partitions(vec![query]);
    ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![query])
}

pub fn list_offsets(run: &mut Run) {
    let topic = run.topic("plain", &[&[1, 0], &[0, 2], &[1, 0], &[2, 1]], &[]);
    run.client().write_batch(&topic.name, 0, &batch(&[10, 30, 20]));
    let epoch = move_leader(run, &topic, 0, &[0, 1]);
    run.client().write_batch(&topic.name, 0, &batch(&[40, 90, 90, 50]).with_codec(Codec::Gzip));
    run.client().write_batch(&topic.name, 0, &batch(&[60]));

    let queries = [
        ("latest", LATEST),
        ("earliest", EARLIEST),
        ("newest timestamp", -3),
        ("earliest local", -4),
        ("latest tiered", -5),
        ("earliest to upload", -6),
        ("unknown negative time", -99),
        ("time 0", 0),
        ("an exact time", TIME + 30),
        ("a time that an earlier record passes", TIME + 20),
        ("a time inside a compressed batch", TIME + 55),
        ("after every record", TIME + 91),
    ];
    for (step, timestamp) in queries {
        run.ask(step, 0, &list_request(&topic, 0, timestamp));
        run.ask(&format!("{step} of an empty log"), 0, &list_request(&topic, 1, timestamp));
    }
    run.ask("from a follower", 0, &list_request(&topic, 2, LATEST));
    run.ask("from a broker without the partition", 0, &list_request(&topic, 3, LATEST));
    run.ask("no such partition", 0, &list_request(&topic, 9, LATEST));
    run.ask("no such topic", 0, &list_request(&run.missing_topic(), 0, LATEST));
    let mut twice = list_request(&topic, 0, LATEST);
    twice.topics[0].partitions.extend(list_request(&topic, 0, EARLIEST).topics.remove(0).partitions);
    run.ask("one partition twice", 0, &twice);
    if run.version >= 2 {
        run.ask("read committed", 0, &list_request(&topic, 0, LATEST).with_isolation_level(1));
    }
    if run.version >= 4 {
        for (step, epoch) in
            [("an old epoch", epoch - 1), ("the present epoch", epoch), ("a later epoch", epoch + 1)]
        {
            let mut request = list_request(&topic, 0, LATEST);
            request.topics[0].partitions[0].current_leader_epoch = epoch;
            run.ask(step, 0, &request);
        }
    }
    run.client().delete_records(&topic.name, 0, 2);
    run.ask("earliest after a deletion", 0, &list_request(&topic, 0, EARLIEST));
    run.ask("a deleted time", 0, &list_request(&topic, 0, TIME + 10));
}

pub fn epoch_request(topic: &Topic, partition: i32, epoch: i32) -> OffsetForLeaderEpochRequest {
    let query = OffsetForLeaderPartition::default().with_partition(partition).with_leader_epoch(epoch);
    let query = OffsetForLeaderTopic::default().with_topic(text(&topic.name)).with_partitions(vec![query]);
    OffsetForLeaderEpochRequest::default().with_topics(vec![query])
}

pub fn offset_for_leader_epoch(run: &mut Run) {
    let topic = run.topic("plain", &[&[1, 0], &[0, 2], &[1, 0], &[2, 1]], &[]);
    run.client().write_batch(&topic.name, 0, &batch(&[0, 1]));
    move_leader(run, &topic, 0, &[0, 1]);
    move_leader(run, &topic, 0, &[1, 0]);
    run.client().write_batch(&topic.name, 0, &batch(&[2, 3, 4]));
    let present = move_leader(run, &topic, 0, &[0, 1]);
    run.note("the epoch after three moves", &present);

    for epoch in -1..=4 {
        run.ask(&format!("epoch {epoch}"), 0, &epoch_request(&topic, 0, epoch));
    }
    for (step, epoch) in
        [("an old epoch", present - 1), ("the present epoch", present), ("a later epoch", present + 1)]
    {
        let mut request = epoch_request(&topic, 0, 0);
        request.topics[0].partitions[0].current_leader_epoch = epoch;
        run.ask(&format!("asked from {step}"), 0, &request);
    }
    run.ask("an empty log", 0, &epoch_request(&topic, 1, 0));
    run.ask("from a follower", 0, &epoch_request(&topic, 2, 0));
    run.ask("from a broker without the partition", 0, &epoch_request(&topic, 3, 0));
    run.ask("no such partition", 0, &epoch_request(&topic, 9, 0));
    run.ask("no such topic", 0, &epoch_request(&run.missing_topic(), 0, 0));
    run.client().delete_records(&topic.name, 0, 3);
    run.ask("an epoch whose records are deleted", 0, &epoch_request(&topic, 0, 0));
}

pub fn delete_records(run: &mut Run) {
    let topic = run.topic("plain", &[&[0, 1], &[1, 0], &[2, 1]], &[]);
    let compacted = run.topic("compacted", &[&[0]], &[("cleanup.policy", "compact")]);
    run.client().write_batch(&topic.name, 0, &batch(&[0, 1, 2, 3, 4]));
    let before = |topic: &Topic, partition, offset| {
        let cut = DeleteRecordsPartition::default().with_partition_index(partition).with_offset(offset);
        let cut = DeleteRecordsTopic::default().with_name(text(&topic.name)).with_partitions(vec![cut]);
        DeleteRecordsRequest::default().with_topics(vec![cut]).with_timeout_ms(TIMEOUT_MS)
    };
    run.ask("nothing", 0, &before(&topic, 0, 0));
    run.ask("inside a batch", 0, &before(&topic, 0, 2));
    run.ask("before the start", 0, &before(&topic, 0, 1));
    run.ask("past the end", 0, &before(&topic, 0, 6));
    run.ask("negative offset", 0, &before(&topic, 0, -2));
    run.ask("everything", 0, &before(&topic, 0, -1));
    run.ask("earliest afterwards", 0, &list_request(&topic, 0, EARLIEST));
    run.ask("on a follower", 0, &before(&topic, 1, 0));
    run.ask("on a broker without the partition", 0, &before(&topic, 2, 0));
    run.ask("no such partition", 0, &before(&topic, 9, 0));
    run.ask("no such topic", 0, &before(&run.missing_topic(), 0, 0));
    run.ask("a compacted topic", 0, &before(&compacted, 0, 0));
}
