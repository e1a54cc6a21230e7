//! Frames, limits, and what a bad request costs.

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse, MetadataRequest};
use kafka_protocol::protocol::Decodable;

use super::*;

fn one_broker(settings: &[(&str, &str)]) -> Rig {
    let builder = Cluster::builder().topic(TOPIC, 1, 1);
    Rig::of(settings.iter().fold(builder, |builder, &(name, value)| builder.config(name, value)))
}

fn is_served(connection: &mut Connection) -> bool {
    connection.call(0, &ApiVersionsRequest::default()).is_ok()
}

fn topics(names: impl IntoIterator<Item = impl AsRef<str>>) -> MetadataRequest {
    let topic = |name: &str| MetadataRequestTopic::default().with_name(Some(text(name)));
    MetadataRequest::default().with_topics(Some(names.into_iter().map(|name| topic(name.as_ref())).collect()))
}

#[test]
fn a_malformed_frame_closes_that_one_connection() {
    let rig = one_broker(&[]);
    let mut bystander = rig.connect(0);
    let frames: [&[u8]; 8] = [
        b"GET / HTTP/1.1\r\n\r\n",
        &[0xff, 0xff, 0xff, 0xff],
        &[0, 0, 0, 0],
        &[0, 0, 0, 3, 0, 18, 0],
        // An unknown API, then a version that is advertised only, then one that is too new.
        &[0, 0, 0, 10, 0x27, 0x0f, 0, 0, 0, 0, 0, 1, 0, 0],
        &[0, 0, 0, 10, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0],
        &[0, 0, 0, 11, 0, 3, 0, 99, 0, 0, 0, 1, 0, 0, 0],
        // Metadata for two billion topics.
        &[0, 0, 0, 14, 0, 3, 0, 1, 0, 0, 0, 1, 0, 0, 0x7f, 0xff, 0xff, 0xff],
    ];
    for frame in frames {
        let mut connection = rig.connect(0);
        connection.send_bytes(frame).unwrap();
        assert_eq!(connection.receive_frame().unwrap(), None, "{frame:?}");
        assert!(is_served(&mut bystander));
    }
}

#[test]
fn a_frame_over_the_limit_is_refused_by_its_length_alone() {
    let rig = one_broker(&[("socket.request.max.bytes", "1000")]);
    assert_eq!(rig.send(0, ALL, &"x".repeat(800)), Ok(0));
    let mut connection = rig.connect(0);
    connection.send_bytes(&1001i32.to_be_bytes()).unwrap();
    assert_eq!(connection.receive_frame().unwrap(), None);
}

#[test]
fn an_array_or_a_request_with_too_many_items_is_refused() {
    let rig = one_broker(&[]);
    assert_eq!(rig.connect(0).call(1, &topics(vec![TOPIC; 100_000])).unwrap().topics.len(), 1);
    assert!(rig.connect(0).call(1, &topics(vec![TOPIC; 100_001])).is_err());

    let mut request = fetch(0..100_000, 0);
    request.topics = vec![request.topics[0].clone(); 7];
    assert!(rig.connect(0).call(4, &request).is_err());
    assert!(is_served(&mut rig.connect(0)));
}

#[test]
fn too_many_partitions_or_brokers_are_refused() {
    let rig = one_broker(&[]);
    assert_fails(rig.create_topic("huge", i32::MAX, 1), "at most 100000 partitions");
    assert_fails(Cluster::builder().brokers(101).start(), "from 1 to 100 brokers");
}

#[test]
fn connections_over_the_limit_are_closed_until_one_leaves_even_a_parked_one() {
    for limit in ["max.connections", "max.connections.per.ip"] {
        let rig = one_broker(&[(limit, "2")]);
        let mut seated = vec![rig.connect(0), rig.connect(0)];
        assert!(seated.iter_mut().all(is_served));
        assert_eq!(rig.connect(0).receive_frame().unwrap(), None);

        seated.pop().unwrap().send(FETCH, &fetch(0..1, 0).with_min_bytes(1)).unwrap();
        wait::until("a free seat", || is_served(&mut rig.connect(0)));
    }
}

#[test]
fn an_idle_connection_is_closed() {
    assert_eq!(one_broker(&[("connections.max.idle.ms", "50")]).connect(0).receive_frame().unwrap(), None);
}

#[test]
fn a_client_that_is_too_new_is_told_which_versions_to_ask_in() {
    let rig = one_broker(&[]);
    let mut connection = rig.connect(0);
    connection.send_bytes(&[0, 0, 0, 12, 0, 18, 0, 99, 0, 0, 0, 7, 0, 0, 0, 0xff]).unwrap();
    let mut frame = connection.receive_frame().unwrap().unwrap();
    assert_eq!(frame.split_to(4)[..], [0, 0, 0, 7]);
    let reply = ApiVersionsResponse::decode(&mut frame, 0).unwrap();
    assert_eq!(reply.error_code, ResponseError::UnsupportedVersion.code());
    assert_eq!(reply.api_keys.iter().map(|api| api.api_key).collect::<Vec<_>>(), [18]);
    assert!(is_served(&mut connection));
}

#[test]
fn writes_without_acks_get_no_reply_and_a_failed_one_closes_the_connection() {
    let rig = Rig::new();
    let mut connection = rig.connect(0);
    for value in 0..100 {
        connection.send(PRODUCE, &produce(0, &Batch::new([value.to_string().as_str()]))).unwrap();
    }
    drop(connection);
    wait::equal("the high watermark", 100, || rig.state().high_watermark);

    let mut connection = rig.connect(1);
    connection.send(PRODUCE, &produce(0, &Batch::new(["a"]))).unwrap();
    assert_eq!(connection.receive_frame().unwrap(), None);
}

#[test]
fn a_topic_is_created_on_first_mention_only_if_both_sides_allow_it() {
    for (broker_allows, client_allows) in [(true, true), (true, false), (false, true)] {
        let rig = one_broker(&[("auto.create.topics.enable", &broker_allows.to_string())]);
        let request = topics(["../escape", "new"]).with_allow_auto_topic_creation(client_allows);
        let errors: Vec<_> =
            rig.connect(0).call(12, &request).unwrap().topics.iter().map(|it| it.error_code).collect();
        assert_eq!(
            errors,
            [ResponseError::InvalidTopicException, ResponseError::UnknownTopicOrPartition]
                .map(|it| it.code())
        );
        assert_eq!(rig.topics().len(), if broker_allows && client_allows { 2 } else { 1 });
    }
}
