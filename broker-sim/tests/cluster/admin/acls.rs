//! Access control, as a test sets it up and a client meets it.

use broker_sim::{Acl, Cluster, Operation, Resource};
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{DescribeAclsRequest, MetadataRequest, ProduceRequest};
use wire::{Batch, Client, Connection, text};

const ME: &str = "ANONYMOUS";

fn connect(cluster: &Cluster, broker: i32) -> Connection {
    Connection::open(cluster.broker(broker).unwrap().address).unwrap()
}

pub(super) fn produce(leader: &mut Connection, topic: &str) -> Option<ResponseError> {
    let records = PartitionProduceData::default().with_records(Some(Batch::new(["a"]).encode()));
    let topic = TopicProduceData::default().with_name(text(topic)).with_partition_data(vec![records]);
    let request =
        ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![topic]);
    ResponseError::try_from_code(
        leader.call(9, &request).unwrap().responses[0].partition_responses[0].error_code,
    )
}

#[test]
fn a_change_of_rights_holds_from_the_next_request_of_an_open_connection() {
    let cluster = Cluster::builder().brokers(3).topic("orders", 1, 3).enforce_acls().start().unwrap();
    let leader = &mut connect(&cluster, 0);
    let (allow, deny) = (
        Acl::allow(ME, Operation::Write, Resource::Topic("ord")).prefixed(),
        Acl::deny("*", Operation::All, Resource::Topic("*")),
    );
    assert_eq!(produce(leader, "orders"), Some(TopicAuthorizationFailed));
    cluster.add_acl(allow.clone()).unwrap();
    assert_eq!(produce(leader, "orders"), None);
    cluster.add_acl(deny.clone()).unwrap();
    assert_eq!(produce(leader, "orders"), Some(TopicAuthorizationFailed));
    cluster.remove_acl(&deny).unwrap();
    assert_eq!(produce(leader, "orders"), None);

    assert_eq!(cluster.records("orders").unwrap().len(), 2);
    assert_eq!(cluster.acls(), [allow]);
    assert!(cluster.remove_acl(&deny).is_err());
}

#[test]
fn acls_outlive_the_cluster() {
    let folder = tempfile::tempdir().unwrap();
    let start = || {
        Cluster::builder()
            .data_dir(folder.path())
            .topic("kept", 1, 1)
            .topic("taken", 1, 1)
            .enforce_acls()
            .start()
            .unwrap()
    };
    let [kept, taken] =
        ["kept", "taken"].map(|topic| Acl::allow(ME, Operation::Write, Resource::Topic(topic)));
    let cluster = start();
    cluster.add_acl(kept).unwrap();
    cluster.add_acl(taken.clone()).unwrap();
    cluster.remove_acl(&taken).unwrap();
    drop(cluster);

    // The second start reads what the first one rewrote.
    for _ in 0..2 {
        let cluster = start();
        let leader = &mut connect(&cluster, 0);
        assert_eq!(
            [produce(leader, "kept"), produce(leader, "taken")],
            [None, Some(TopicAuthorizationFailed)]
        );
    }
}

#[test]
fn a_client_without_rights_cannot_tell_or_change_which_topics_exist() {
    let cluster = Cluster::builder().topic("secret", 1, 1).enforce_acls().start().unwrap();
    let broker = &mut connect(&cluster, 0);
    let topics =
        ["secret", "missing"].map(|name| MetadataRequestTopic::default().with_name(Some(text(name))));
    let named =
        broker.call(12, &MetadataRequest::default().with_topics(Some(topics.to_vec()))).unwrap().topics;
    assert_eq!(
        named.iter().map(|topic| topic.error_code).collect::<Vec<_>>(),
        [TopicAuthorizationFailed.code(); 2]
    );
    assert_eq!(broker.call(12, &MetadataRequest::default().with_topics(None)).unwrap().topics, []);
    assert_eq!(cluster.topics().len(), 1);
}

#[test]
fn acls_are_refused_where_they_would_not_be_enforced() {
    let cluster = Cluster::builder().start().unwrap();
    let refused = cluster.add_acl(Acl::deny("*", Operation::All, Resource::Cluster)).unwrap_err();
    assert!(refused.to_string().contains("enforce_acls"), "{refused}");
    let reply = Client::new(cluster.bootstrap_servers())
        .any_broker()
        .call(3, &DescribeAclsRequest::default())
        .unwrap();
    assert_eq!(reply.error_code, SecurityDisabled.code());
}
