//! ApiVersions, DescribeCluster and DescribeLogDirs.

use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::{
    ApiVersionsRequest, ApiVersionsResponse, DescribeClusterRequest, DescribeLogDirsRequest, FetchRequest,
    MetadataRequest, ProduceRequest,
};
use kafka_protocol::protocol::{Decodable, Request};
use wire::text;

use super::produce::batch;
use crate::run::{Run, Topic};

/// broker-sim advertises only what it serves, so Kafka's list is cut down to that. Oldest versions must agree,
/// and Kafka must have each newest one.
fn only_served(run: &Run, mut reply: ApiVersionsResponse) -> ApiVersionsResponse {
    reply.api_keys.retain(|api| run.served.contains_key(&api.api_key));
    for api in &mut reply.api_keys {
        api.max_version = api.max_version.min(*run.served[&api.api_key].end());
    }
    reply.with_supported_features(vec![]).with_finalized_features(vec![]).with_finalized_features_epoch(-1)
}

/// The body of the reply to any bytes, or `None` if the broker hangs up.
fn reply_to<R: Request>(run: &Run, version: i16, body: &[u8]) -> Option<bytes::Bytes> {
    let mut connection = run.client().broker(0);
    connection.send_body::<R>(version, body).expect("the request is sent");
    let correlation_id_bytes = 4;
    connection
        .receive_frame()
        .expect("the broker answers or hangs up")
        .map(|frame| frame.slice(correlation_id_bytes..))
}

pub fn api_versions(run: &mut Run) {
    let from = |name| {
        ApiVersionsRequest::default()
            .with_client_software_name(text(name))
            .with_client_software_version(text("1.0"))
    };
    for (step, name) in [("served", "wire"), ("an illegal client name", "a b")] {
        let reply = run.call(0, &from(name));
        run.note(step, &only_served(run, reply));
    }
    let too_new = reply_to::<ApiVersionsRequest>(run, 99, &[]).map(|mut body| {
        only_served(run, ApiVersionsResponse::decode(&mut body, 0).expect("it is laid out as version 0"))
    });
    run.note("too new a version", &too_new);

    run.note("too new a version of another API", &reply_to::<MetadataRequest>(run, 99, &[]));
    run.note("too old a version", &reply_to::<FetchRequest>(run, 3, &[0; 20]));
    run.note(
        "a version that is only advertised",
        &reply_to::<ProduceRequest>(run, 2, &[0, 1, 0, 0, 0, 0, 0, 0, 0, 0]),
    );
    run.note("a body that is cut short", &reply_to::<MetadataRequest>(run, 1, &[0, 0, 0, 5]));
    let frames: [(&str, &[u8]); 4] = [
        ("an unknown API", &[0, 0, 0, 10, 9, 9, 0, 0, 0, 0, 0, 1, 0, 0]),
        ("a frame too short for a header", &[0, 0, 0, 2, 0, 3]),
        ("a negative frame size", &[0xff; 4]),
        ("a frame over the size limit", &[0x7f, 0xff, 0xff, 0xff]),
    ];
    for (step, bytes) in frames {
        let mut connection = run.client().broker(0);
        connection.send_bytes(bytes).expect("the bytes are sent");
        run.note(step, &connection.receive_frame().expect("the broker answers or hangs up"));
    }
}

pub fn describe_cluster(run: &mut Run) {
    let request = DescribeClusterRequest::default;
    run.ask("brokers", 1, &request());
    run.ask("authorized operations", 0, &request().with_include_cluster_authorized_operations(true));
    if run.version >= 1 {
        run.ask("controllers", 0, &request().with_endpoint_type(2));
        run.ask("an unknown kind of endpoint", 0, &request().with_endpoint_type(9));
    }
    if run.version >= 2 {
        run.ask("with fenced brokers", 0, &request().with_include_fenced_brokers(true));
    }
}

pub fn describe_log_dirs(run: &mut Run) {
    let topic = run.topic("plain", &[&[0, 1], &[1, 0], &[2, 1]], &[]);
    for partition in [0, 0, 1] {
        run.client().write_batch(&topic.name, partition, &batch(&[0, 1]));
    }
    let of = |topic: &Topic, partitions: &[i32]| {
        let wanted = DescribableLogDirTopic::default()
            .with_topic(text(&topic.name))
            .with_partitions(partitions.to_vec());
        DescribeLogDirsRequest::default().with_topics(Some(vec![wanted]))
    };
    run.ask("leader, follower, elsewhere and unknown", 0, &of(&topic, &[0, 1, 2, 9]));
    run.ask("no such topic", 0, &of(&run.missing_topic(), &[0]));
    run.ask("no topics", 0, &DescribeLogDirsRequest::default().with_topics(Some(vec![])));
    let mut all = run.call(2, &DescribeLogDirsRequest::default().with_topics(None));
    all.results.iter_mut().for_each(|folder| folder.topics.retain(|topic| run.owns(&topic.name)));
    run.note("all topics", &all);
}
