use kafka_protocol::ResponseError;
use kafka_protocol::messages::{DeleteGroupsRequest, ListGroupsRequest};
use rdkafka::error::RDKafkaErrorCode;
use support::member::{Member, Protocol};
use support::{Kafka, unique, wait};
use wire::text;

const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// A topic of 100 records, and a group with one member that has read them.
fn hundred_read(kafka: &Kafka) -> (String, String, Member) {
    let (topic, group) = (kafka.topic("invoices", 1), unique("lottery"));
    kafka.write(&topic, 0, (0..100).map(|number| number.to_string()));
    let member = Member::join(kafka.bootstrap_servers(), &group, &topic, Protocol::Cooperative, &[]);
    wait::equal("the number of records read", 100, || member.seen().records.len());
    (topic, group, member)
}

fn is_listed(kafka: &Kafka, group: &str) -> bool {
    let listed = kafka.coordinator(group).call(4, &ListGroupsRequest::default()).unwrap();
    listed.groups.iter().any(|listed| listed.group_id.as_str() == group)
}

#[test]
fn a_commit_is_a_record_in_the_offsets_topic() {
    let kafka = Kafka::start();
    let (topic, group, member) = hundred_read(&kafka);
    member.commit(0, 42, "").unwrap();

    // Record type 1, the group, the topic and the partition.
    let string = |text: &str| [&(text.len() as i16).to_be_bytes(), text.as_bytes()].concat();
    let key = [&[0, 1][..], &string(&group), &string(&topic), &[0; 4]].concat();
    let records = kafka.read(OFFSETS_TOPIC);
    let commit =
        records.iter().find(|record| record.key.as_deref() == Some(&key)).expect("the commit's record");
    // A version, and then the offset.
    assert_eq!(commit.value.as_ref().unwrap()[2..10], 42i64.to_be_bytes());
}

#[test]
fn a_group_is_listed_described_with_its_lag_and_reset_to_an_offset() {
    let kafka = Kafka::start();
    let (topic, group, member) = hundred_read(&kafka);
    member.commit(0, 95, "").unwrap();
    assert!(is_listed(&kafka, &group));
    let described = kafka.describe_group(&group);
    assert_eq!((&*described.group_state, &*described.protocol_data), ("Stable", "cooperative-sticky"));
    assert_eq!((described.members.len(), kafka.lag(&group, &topic)), (1, 5));

    drop(member);
    wait::equal("the group's state", "Empty", || kafka.describe_group(&group).group_state.to_string());
    kafka.commit(&group, &topic, 0, 80, "");
    let member = Member::join(kafka.bootstrap_servers(), &group, &topic, Protocol::Cooperative, &[]);
    wait::equal("the records read", Vec::from_iter((80..100).map(|offset| (0, offset))), || {
        member.seen().records
    });
}

#[test]
fn commit_metadata_is_kept_up_to_its_limit() {
    let kafka = Kafka::start();
    let (topic, group, member) = hundred_read(&kafka);
    let longest = "m".repeat(4096);
    member.commit(0, 1, &longest).unwrap();
    let refusal = member.commit(0, 2, &format!("{longest}m")).unwrap_err();
    assert_eq!(refusal.rdkafka_error_code(), Some(RDKafkaErrorCode::OffsetMetadataTooLarge));
    let committed = &kafka.commits(&group, &topic)[&0];
    assert_eq!((committed.offset, &committed.metadata), (1, &longest));
}

#[test]
fn a_group_can_be_deleted_with_its_offsets_once_it_is_empty() {
    let kafka = Kafka::start();
    let (topic, group, member) = hundred_read(&kafka);
    member.commit(0, 1, "").unwrap();
    let request = DeleteGroupsRequest::default().with_groups_names(vec![text(&group)]);
    let delete = || kafka.coordinator(&group).call(2, &request).unwrap().results[0].error_code;
    assert_eq!(delete(), ResponseError::NonEmptyGroup.code());

    drop(member);
    wait::equal("the deletion's error code", 0, delete);
    assert_eq!((is_listed(&kafka, &group), kafka.committed(&group, &topic, 0)), (false, None));
}
