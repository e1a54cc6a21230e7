//! Faults in requests, disks and time.

use kafka_protocol::messages::{ApiVersionsRequest, MetadataRequest};

use super::*;

#[test]
fn failed_requests_are_counted_and_not_applied() {
    let rig = Rig::new();
    rig.fail_next("Produce", 2, "NOT_ENOUGH_REPLICAS").unwrap();
    rig.fail_next("0", 1, "6").unwrap();
    rig.fail_next("fetch", 1, "OffsetOutOfRange").unwrap();
    assert_eq!(rig.pending_request_faults(), 4);
    let (too_few, elsewhere) =
        (Err(ResponseError::NotEnoughReplicas), Err(ResponseError::NotLeaderOrFollower));
    assert_eq!(
        ["a", "b", "c", "d"].map(|value| rig.send(0, ALL, value)),
        [too_few, too_few, elsewhere, Ok(0)]
    );
    let read = || fetched(&rig.connect(0).call(FETCH, &fetch(0..1, 0)).unwrap());
    assert_eq!((read(), read()), (Err(ResponseError::OffsetOutOfRange), Ok(vec!["d".to_owned()])));

    rig.fail_next("Produce", usize::MAX, "UNKNOWN_SERVER_ERROR").unwrap();
    rig.clear_request_faults();
    assert_eq!(rig.send(0, ALL, "e"), Ok(1));
    assert_eq!(["Produce", "Fetch", "EndTxn"].map(|api| rig.requests_received(api).unwrap()), [5, 2, 0]);
}

#[test]
fn a_fault_with_a_wrong_name_is_refused() {
    let rig = Rig::of(Cluster::builder());
    assert_fails(rig.fail_next("Produse", 1, "6"), "Produce, Fetch");
    assert_fails(rig.fail_next("Produce", 1, "NOT_LEADER"), "\"NOT_LEADER\" is not the name or code");
    assert_fails(rig.fail_next("Produce", 1, "0"), "not the name or code");
    assert_fails(rig.latency(1, Duration::ZERO), "no broker 1");
    assert_fails(rig.cut_link(0, 0), "two brokers");
    assert_fails(rig.advance_time(Duration::MAX), "at most 1000 years");
    assert_eq!(rig.pending_request_faults(), 0);
}

#[test]
fn a_write_whose_reply_is_lost_is_stored_and_its_retry_is_recognised() {
    let rig = Rig::new();
    let request = produce(ALL, &Batch::new(["a"]).with_producer(rig.client.new_producer_id(), 0, 0));
    rig.lose_next_replies("Produce", 1).unwrap();
    let mut connection = rig.connect(0);
    connection.send(PRODUCE, &request).unwrap();
    assert_eq!(connection.receive_frame().unwrap(), None);
    assert_eq!(rig.values(), ["a"]);

    rig.kill(0).unwrap();
    assert_eq!(outcome(&rig.connect(1).call(PRODUCE, &request).unwrap()), Ok(0));
    assert_eq!(rig.values(), ["a"]);
}

#[test]
fn latency_holds_back_replies_until_it_is_healed() {
    let (rig, delay) = (Rig::new(), Duration::from_millis(200));
    rig.latency(0, delay).unwrap();
    let started = std::time::Instant::now();
    rig.connect(0).call(3, &ApiVersionsRequest::default()).unwrap();
    assert!(started.elapsed() >= delay);

    rig.latency(0, Duration::MAX).unwrap();
    let parked = rig.send_and_park(0, "a");
    rig.connect(1).call(12, &MetadataRequest::default()).unwrap();
    wait::equal("the high watermark", 1, || rig.state().high_watermark);
    rig.heal(0).unwrap();
    assert_eq!(parked.outcome(), Ok(0));
}

#[test]
fn a_full_disk_refuses_writes_and_serves_reads() {
    let rig = Rig::new();
    rig.write(&["a"]);
    rig.disk_full(0, true).unwrap();
    assert_eq!(rig.send(0, ALL, "b"), Err(ResponseError::KafkaStorageError));
    assert_eq!(rig.values(), ["a"]);
    assert!(rig.broker(0).unwrap().disk_full);
    rig.heal(0).unwrap();
    assert_eq!(rig.send(0, ALL, "c"), Ok(1));
}

#[test]
fn skipped_time_expires_records_on_every_replica() {
    let rig = Rig::new();
    rig.write(&["a", "b"]);
    rig.advance_time(Duration::from_secs(169 * 3600)).unwrap();
    wait::equal("the start offsets", [2; 3], || [0, 1, 2].map(|broker| rig.copy(broker).start_offset));
    assert!(rig.records(TOPIC).unwrap().is_empty());
}
