//! A data folder that a released version wrote still opens whole. `tests/data/README.md` says what it holds.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use broker_sim::{Acl, Cluster, GroupProtocol, Operation, Resource};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{DescribeUserScramCredentialsRequest, MetadataRequest};
use tempfile::TempDir;
use wire::{Batch, Codec, Record, wait};

use super::{client, produce_request};

/// The timestamp of the first record, in the year 2508.
const WRITTEN_AT: i64 = 17_000_000_000_000;

const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.file_type().unwrap().is_dir() {
            copy(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

/// A cluster on a copy of the folder.
fn open() -> (TempDir, Cluster) {
    let folder = TempDir::new().unwrap();
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/format-1"), folder.path());
    let cluster = Cluster::builder()
        .brokers(2)
        .data_dir(folder.path())
        // The member of the group `consumer` sends no heartbeat.
        .config("group.consumer.max.session.timeout.ms", "3600000")
        .config("group.consumer.session.timeout.ms", "3600000")
        .start()
        .unwrap();
    cluster.wait_in_sync(wait::DEADLINE).unwrap();
    (folder, cluster)
}

fn values(records: broker_sim::Result<Vec<broker_sim::Record>>) -> Vec<String> {
    records.unwrap().iter().map(|record| record.value_str().unwrap().to_owned()).collect()
}

#[test]
fn the_topics_have_their_ids_settings_and_replicas() {
    let (_folder, cluster) = open();
    let metadata =
        client(&cluster).any_broker().call(12, &MetadataRequest::default().with_topics(None)).unwrap();
    assert_eq!(metadata.cluster_id.as_deref(), Some("YzuxCfCkQAmRPcdWxUIxzg"));
    let names: Vec<_> = cluster.topics().into_iter().map(|topic| topic.name).collect();
    assert_eq!(names, ["__consumer_offsets", "__transaction_state", "ledger", "orders", "prices"]);

    let check = |name: &str, id: &str, replicas: &[i32], settings: &[(&str, &str)]| {
        assert_eq!(client(&cluster).describe_topic(name).unwrap().topic_id.to_string(), id);
        let topic = cluster.topic(name).unwrap();
        let found: BTreeMap<_, _> = topic.configs.iter().map(|(name, value)| (&**name, &**value)).collect();
        assert_eq!(found, settings.iter().copied().collect(), "{name}");
        assert_eq!((topic.partitions.len(), &topic.partitions[0].replicas[..]), (1, replicas), "{name}");
    };
    let kept = [("internal.segment.bytes", "400"), ("retention.ms", "-1")];
    let orders = [kept, [("index.interval.bytes", "1"), ("min.insync.replicas", "2")]].concat();
    let prices = [
        ("cleanup.policy", "compact"),
        ("internal.segment.bytes", "300"),
        ("min.cleanable.dirty.ratio", "0.01"),
    ];
    check("orders", "3f0f35b3-137d-4057-8354-85d80b70c300", &[0, 1], &orders);
    check("prices", "bff2d60a-f232-4db8-835d-2bb6f34f0094", &[1], &prices);
    check("ledger", "4bda402d-c3ea-4e7d-a413-68efafe23a48", &[0, 1], &kept);
}

#[test]
fn each_replica_has_every_record_with_its_key_headers_and_epoch() {
    let (_folder, cluster) = open();
    cluster.advance_time(CENTURY).unwrap();
    let orders = client(&cluster).read("orders");
    assert_eq!(orders.iter().map(|order| order.offset).collect::<Vec<_>>(), Vec::from_iter(1..10));
    for order in orders {
        let offset = order.offset;
        let mut expected = Record::new(format!("order-{offset}"))
            .with_key(format!("key-{offset}"))
            .with_header("trace", [0xff, offset as u8])
            .with_timestamp(WRITTEN_AT + offset);
        expected.headers.push(("empty".to_owned(), None));
        assert_eq!(order, Record { offset, ..expected });
    }
    for broker in [0, 1] {
        let (replica, records) =
            (cluster.replica("orders", 0, broker), cluster.replica_records("orders", 0, broker));
        let epochs: Vec<_> = records.unwrap().iter().map(|record| record.leader_epoch).collect();
        assert_eq!(epochs, [0, 0, 0, 1, 1, 1, 1, 2, 2]);
        let replica = replica.unwrap();
        assert_eq!((replica.start_offset, replica.end_offset, replica.segments), (1, 10, 2));
        let log = [0, 6].map(|base| fs::read(replica.path.join(format!("{base:020}.log"))).unwrap()).concat();
        let codecs: Vec<_> = Batch::decode_all(&log).unwrap().iter().map(|batch| batch.codec).collect();
        assert_eq!(codecs, Codec::ALL);
    }
    assert!(cluster.partition("orders", 0).unwrap().leader_epoch >= 2);

    let prices = cluster.records("prices").unwrap();
    let prices: Vec<_> =
        prices.iter().map(|price| (price.offset, price.key_str().unwrap(), price.value_str())).collect();
    assert_eq!(prices, [(2, "tea", Some("3")), (3, "soup", None), (4, "cake", Some("4"))]);
}

#[test]
fn the_idempotent_producer_goes_on_where_it_was() {
    let (_folder, cluster) = open();
    cluster.advance_time(CENTURY).unwrap();
    let wire = client(&cluster);
    let batch = |sequence| Batch::new(["a", "b"]).with_producer(0, 0, sequence);
    assert_eq!([2, 8].map(|repeated| wire.write_batch("orders", 0, &batch(repeated))), [2, 8]);
    let reply = wire.leader("orders", 0).call(9, &produce_request("orders", [(0, batch(12))])).unwrap();
    assert_eq!(
        reply.responses[0].partition_responses[0].error_code,
        ResponseError::OutOfOrderSequenceNumber.code()
    );
    assert_eq!(wire.write_batch("orders", 0, &batch(10)), 10);
    assert!(wire.new_producer_id() > 1002, "an id is never given out twice");
}

#[test]
fn the_transactions_are_as_they_were_and_the_open_one_can_end() {
    let (_folder, cluster) = open();
    cluster.advance_time(CENTURY).unwrap();
    let found = wait::ok("the transactions", || cluster.transactions());
    let states: Vec<_> = found.iter().map(|it| (&*it.id, it.producer_id, &*it.state)).collect();
    assert_eq!(
        states,
        [
            ("aborted", 1000, "CompleteAbort"),
            ("committed", 1001, "CompleteCommit"),
            ("open", 1002, "Ongoing")
        ]
    );
    assert_eq!(found[2].partitions, [("ledger".to_owned(), 0)]);
    assert_eq!(values(cluster.uncommitted_records("ledger")), ["aborted", "committed", "open", "behind it"]);
    assert_eq!(values(cluster.records("ledger")), ["committed"]);
    assert_eq!(cluster.last_stable_offset("ledger", 0).unwrap(), 4);

    client(&cluster).transactional("open");
    wait::equal("the committed records", ["committed", "behind it"], || values(cluster.records("ledger")));
}

#[test]
fn the_groups_have_their_members_and_commits() {
    let (_folder, cluster) = open();
    for (id, protocol, generation, instance) in [
        ("classic", GroupProtocol::Classic, 1, Some("till-1")),
        ("consumer", GroupProtocol::Consumer, 2, None),
    ] {
        let group = wait::ok("the group", || cluster.group(id));
        let [member] = &group.members[..] else { panic!("{group:?}") };
        assert_eq!(
            (group.protocol, group.generation, member.instance_id.as_deref()),
            (protocol, generation, instance)
        );
        assert_eq!(member.partitions, [("orders".to_owned(), 0)]);
    }
    cluster.advance_time(CENTURY).unwrap();
    let offsets = wait::ok("the group", || cluster.group("billing")).offsets;
    let commits: Vec<_> =
        offsets.iter().map(|it| (&*it.topic, it.partition, it.offset, &*it.metadata)).collect();
    assert_eq!(commits, [("orders", 0, 3, "kl1 3 6 1 G"), ("prices", 0, 5, "")]);
}

#[test]
fn the_acls_and_the_scram_credentials_are_there() {
    let (_folder, cluster) = open();
    let expected = [
        Acl::allow("alice", Operation::Read, Resource::Topic("orders")),
        Acl::deny("bob", Operation::Write, Resource::TransactionalId("till-")).prefixed(),
    ];
    let acls = cluster.acls();
    assert!(acls.len() == 2 && expected.iter().all(|acl| acls.contains(acl)), "{acls:?}");

    let request = DescribeUserScramCredentialsRequest::default().with_users(None);
    let users = client(&cluster).any_broker().call(0, &request).unwrap().results;
    let users: Vec<_> = users.iter().map(|user| (user.user.as_str(), user.credential_infos.len())).collect();
    assert_eq!(users, [("alice", 2)]);
}
