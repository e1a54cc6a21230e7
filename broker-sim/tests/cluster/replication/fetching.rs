//! Long polls, byte limits, and the layout of replies that carry batches.

use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{ApiVersionsRequest, ListOffsetsRequest};

use super::*;

fn two_partitions() -> Rig {
    Rig::of(Cluster::builder().topic(TOPIC, 2, 1))
}

#[test]
fn every_version_carries_the_batches() {
    let rig = Rig::of(Cluster::builder().topic(TOPIC, 200, 1));
    let long = "x".repeat(20_000);
    rig.client.write(TOPIC, 0, ["a"]);
    rig.client.write(TOPIC, 199, [long.as_str()]);
    let mut request = fetch(0..200, 0);
    request.topics[0].topic_id = rig.client.describe_topic(TOPIC).unwrap().topic_id;
    for version in 4..=18 {
        assert_eq!(fetched(&rig.connect(0).call(version, &request).unwrap()).unwrap(), ["a", &long]);
    }
}

#[test]
fn a_long_poll_waits_for_enough_bytes_and_holds_up_the_requests_behind_it() {
    let (rig, long) = (two_partitions(), "x".repeat(1000));
    let mut connection = rig.connect(0);
    let first = connection.send(FETCH, &fetch(0..2, 0).with_min_bytes(1000)).unwrap();
    let second = connection.send(0, &ApiVersionsRequest::default()).unwrap();
    rig.client.write(TOPIC, 1, ["a"]);
    rig.client.write(TOPIC, 0, ["b"]);
    rig.client.write(TOPIC, 1, [long.as_str()]);
    assert_eq!(
        fetched(&connection.receive::<FetchRequest>(FETCH, first).unwrap()).unwrap(),
        ["b", "a", &long]
    );
    connection.receive::<ApiVersionsRequest>(0, second).unwrap();
}

#[test]
fn a_long_poll_ends_with_its_time_its_leader_or_its_topic() {
    let rig = Rig::new();
    let mut request = fetch(0..1, 0).with_min_bytes(1);
    let started = std::time::Instant::now();
    assert_eq!(
        fetched(&rig.connect(0).call(FETCH, &request.clone().with_max_wait_ms(100)).unwrap()),
        Ok(vec![])
    );
    assert!(started.elapsed() >= Duration::from_millis(100));

    request.topics[0].partitions[0].current_leader_epoch = 0;
    let mut connection = rig.connect(0);
    let id = connection.send(FETCH, &request).unwrap();
    rig.move_leader(TOPIC, 0, 1).unwrap();
    let reply = connection.receive::<FetchRequest>(FETCH, id).unwrap();
    assert_eq!(fetched(&reply), Err(ResponseError::FencedLeaderEpoch));

    let id = connection.send(FETCH, &fetch(0..1, 0).with_min_bytes(1)).unwrap();
    rig.delete_topic(TOPIC).unwrap();
    assert!(fetched(&connection.receive::<FetchRequest>(FETCH, id).unwrap()).is_err());
}

#[test]
fn only_the_first_batch_may_exceed_the_limits() {
    let rig = two_partitions();
    for (partition, value) in [(0, "a"), (0, "b"), (1, "c")] {
        rig.client.write(TOPIC, partition, [value]);
    }
    let read = |request: &FetchRequest| fetched(&rig.connect(0).call(FETCH, request).unwrap()).unwrap();
    assert_eq!(read(&fetch(0..2, 0).with_max_bytes(1)), ["a"]);
    let mut request = fetch(0..2, 0);
    request.topics[0].partitions[0].partition_max_bytes = 1;
    assert_eq!(read(&request), ["a", "c"]);
}

#[test]
fn a_session_mentions_only_what_has_changed_and_lets_partitions_take_turns() {
    let rig = two_partitions();
    let mut connection = rig.connect(0);
    let opened = connection.call(FETCH, &fetch(0..2, 0).with_session_epoch(0)).unwrap();
    assert_eq!(opened.responses[0].partitions.len(), 2);
    let mut next = |epoch| {
        let request = FetchRequest::default().with_session_id(opened.session_id).with_session_epoch(epoch);
        connection.call(FETCH, &request.with_max_bytes(1)).unwrap()
    };
    assert!(next(1).responses.is_empty());

    rig.client.write(TOPIC, 0, ["a"]);
    rig.client.write(TOPIC, 1, ["b"]);
    assert_eq!([2, 3, 4].map(|epoch| fetched(&next(epoch)).unwrap()), [["a"], ["b"], ["a"]]);
    assert_eq!(next(4).error_code, ResponseError::InvalidFetchSessionEpoch.code());
}

#[test]
fn records_above_the_high_watermark_are_in_range_but_unseen() {
    let rig = Rig::new();
    rig.cut_link(0, 1).unwrap();
    assert_eq!(rig.send(0, 1, "a"), Ok(0));
    let read = |offset| fetched(&rig.connect(0).call(FETCH, &fetch(0..1, offset)).unwrap());
    assert_eq!([0, 1, 2].map(read), [Ok(vec![]), Ok(vec![]), Err(ResponseError::OffsetOutOfRange)]);
}

#[test]
fn a_new_leader_gives_no_latest_offset_until_it_knows_the_high_watermark() {
    let rig = Rig::new();
    rig.cut_link(2, 0).unwrap();
    rig.cut_link(2, 1).unwrap();
    assert_eq!(rig.send(0, 1, "a"), Ok(0));
    wait::equal("the follower's records", ["a"], || rig.values_on(1));
    rig.move_leader(TOPIC, 0, 1).unwrap();

    let latest = ListOffsetsPartition::default().with_timestamp(-1);
    let topic = ListOffsetsTopic::default().with_name(text(TOPIC)).with_partitions(vec![latest]);
    let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
    let reply = rig.connect(1).call(7, &request).unwrap();
    assert_eq!(reply.topics[0].partitions[0].error_code, ResponseError::OffsetNotAvailable.code());
    rig.heal(2).unwrap();
    assert_eq!(rig.client.end_offset(TOPIC, 0), 1);
}

#[test]
fn inspection_reads_what_a_client_wrote() {
    let rig = two_partitions();
    let record =
        wire::Record::new("v").with_key("k").with_header("h", "1").with_header("h", "2").with_timestamp(5);
    rig.client.write(TOPIC, 1, [record, wire::Record::tombstone(), wire::Record::new("w")]);
    rig.client.write(TOPIC, 0, ["first"]);
    let records = rig.records(TOPIC).unwrap();
    let seen: Vec<_> = records.iter().map(|it| (it.partition, it.offset, it.value_str())).collect();
    assert_eq!(seen, [(0, 0, Some("first")), (1, 0, Some("v")), (1, 1, None), (1, 2, Some("w"))]);
    assert_eq!(
        (records[1].key_str(), records[1].header("h"), records[1].timestamp),
        (Some("k"), Some(&b"2"[..]), 5)
    );
    assert_eq!(rig.read(TOPIC, 1, 1, 1).unwrap(), records[2..3]);
    assert_fails(rig.records("other"), "no topic \"other\"");
    assert_fails(rig.wait_until(Duration::from_millis(5), |_| false), "did not hold within 5ms");
}
