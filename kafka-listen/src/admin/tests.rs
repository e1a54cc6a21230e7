use std::pin::{Pin, pin};
use std::task::{Context, Waker};

use pollster::block_on;

use super::*;
use crate::client::fake_admin::FakeAdmin;

const LONG: Duration = Duration::from_secs(60);

/// A cluster with these topics, each with one partition, and an `Admin` that a slow machine cannot time out.
fn cluster_with(topics: &[&str]) -> (FakeAdmin, Admin) {
    let fake = FakeAdmin::default();
    fake.change(|cluster| topics.iter().for_each(|topic| cluster.add_topic(topic, &[Some(1)])));
    (fake.clone(), Admin::new(fake).with_timeout(LONG))
}

fn names(topics: &[&str]) -> Vec<TopicName> {
    topics.iter().map(|topic| TopicName::from(*topic)).collect()
}

/// Polls a request once, which sends it or puts it in line.
fn start(request: Pin<&mut impl Future>) {
    assert!(request.poll(&mut Context::from_waker(Waker::noop())).is_pending());
}

fn busy(times: usize) -> Vec<AdminError> {
    vec![AdminError::retriable("busy"); times]
}

/// The message of an admin error, and whether it is retriable.
fn failure<T>(result: Result<T, Error>) -> (String, bool) {
    match result.map(drop).unwrap_err() {
        ref error @ Error::Admin { retriable, .. } => (error.to_string(), retriable),
        other => panic!("{other}"),
    }
}

#[test]
fn callers_that_arrive_during_a_request_share_the_next_and_get_only_their_own_topics() {
    let (fake, admin) = cluster_with(&["a", "b", "c"]);
    fake.change(|cluster| {
        cluster.is_blocked = true;
        cluster.topics.insert("secret".into(), Err(AdminError::fatal("not authorized")));
    });
    let asked = [&["a"][..], &["c", "b", "c"], &["b", "missing"], &["secret"]].map(names);
    let [mut first, mut second, mut third, mut refused] =
        asked.each_ref().map(|it| Box::pin(admin.layouts(it)));
    start(first.as_mut());
    fake.wait_for_calls(1);
    [&mut second, &mut third, &mut refused].into_iter().for_each(|request| start(request.as_mut()));
    fake.change(|cluster| cluster.is_blocked = false);

    let found = [first, second, third].map(|request| Vec::from_iter(block_on(request).unwrap().into_keys()));
    assert_eq!(found, [&["a"][..], &["b", "c"], &["b"]].map(names));
    assert_eq!(failure(block_on(refused)), ("cannot describe topic `secret`: not authorized".into(), false));
    assert_eq!(fake.calls(), ["describe_topics(a)", "describe_topics(b, c, missing, secret)"]);
}

#[test]
fn a_transient_error_is_retried_and_a_fatal_one_is_not() {
    let (fake, admin) = cluster_with(&["a"]);
    fake.change(|cluster| cluster.fail("list_topics", busy(3)));
    assert_eq!(block_on(admin.topic_names()).unwrap(), names(&["a"]));
    assert_eq!(fake.calls().len(), 4);

    fake.change(|cluster| cluster.fail("list_topics", [AdminError::fatal("not authorized")]));
    assert_eq!(
        failure(block_on(admin.topic_names())),
        ("cannot list the topics: not authorized".into(), false)
    );
    assert_eq!(fake.calls().len(), 5);
}

#[test]
fn retries_end_at_the_deadline_with_the_last_connection_error() {
    let (fake, admin) = cluster_with(&[]);
    fake.change(|cluster| {
        cluster.fail("describe_cluster", busy(1_000));
        cluster.connection_error = Some("connection refused".into());
    });
    let total = Duration::from_millis(300);
    let result = block_on(admin.with_timeout(total).cluster());
    assert_eq!(failure(result), ("cannot list the brokers: busy (connection refused)".into(), true));

    // The back-off doubles from 5 ms, so no more than seven attempts fit.
    let timeouts = fake.change(|cluster| Vec::from_iter(cluster.calls.iter().map(|(_, timeout)| *timeout)));
    assert!(timeouts.len() <= 7 && timeouts.iter().all(|timeout| *timeout <= total / 3), "{timeouts:?}");
}

#[test]
fn retries_end_when_the_caller_has_gone() {
    let fake = FakeAdmin::default();
    fake.change(|cluster| cluster.fail("list_topics", busy(10)));
    let (client, timeouts) = (RetryingClient::new(Box::new(fake.clone())), Timeouts { total: LONG, ..READ });
    let result = client.retry(timeouts, &|| fake.calls().len() < 3, |client| client.list_topics());
    assert_eq!((result.unwrap_err().reason.as_str(), fake.calls().len()), ("busy", 3));
}

#[test]
fn adaptive_timeouts_follow_the_time_that_describing_takes() {
    let fake = FakeAdmin::default();
    let client = RetryingClient::new(Box::new(fake.clone()));
    let timeout_after = |millis, is_adaptive| {
        client.note_describe_time(Duration::from_millis(millis));
        let timeouts = Timeouts { total: LONG, is_adaptive, ..READ };
        client.retry(timeouts, &|| true, |client| client.list_topics()).unwrap();
        fake.change(|cluster| cluster.calls.pop().unwrap().1.as_secs())
    };
    assert_eq!([10, 1_500, 60_000, 10].map(|millis| timeout_after(millis, true)), [3, 6, 12, 3]);
    assert_eq!(timeout_after(60_000, false), 3);
}

#[test]
fn only_a_few_unshared_requests_are_in_flight_at_once() {
    let (fake, admin) = cluster_with(&[]);
    fake.change(|cluster| cluster.is_blocked = true);
    let mut requests = Vec::from_iter((0..=REQUESTS_AT_ONCE).map(|_| Box::pin(admin.cluster())));
    requests.iter_mut().for_each(|request| start(request.as_mut()));
    fake.wait_for_calls(REQUESTS_AT_ONCE);
    fake.change(|cluster| cluster.is_blocked = false);

    // The last request waits for a permit, so it cannot be sent before it is polled again.
    let mut last = requests.pop().unwrap();
    requests.into_iter().for_each(|request| drop(block_on(request).unwrap()));
    assert_eq!(fake.calls().len(), REQUESTS_AT_ONCE);
    block_on(last.as_mut()).unwrap();
    assert_eq!(fake.calls().len(), REQUESTS_AT_ONCE + 1);
}

#[test]
fn an_empty_list_or_an_illegal_name_makes_no_request() {
    let (fake, admin) = cluster_with(&[]);
    assert!(block_on(admin.layouts(&[])).unwrap().is_empty());
    assert!(block_on(admin.log_ends(&[])).unwrap().is_empty());
    assert!(block_on(admin.offsets(&[], OffsetSpec::Latest)).unwrap().is_empty());
    block_on(admin.commit("g", PartitionOffsets::new())).unwrap();
    let (message, is_retriable) = failure(block_on(admin.create(&[NewTopic::new("a b")])));
    assert!(message.starts_with("cannot create topic `a b`: ") && !is_retriable, "{message}");
    assert_eq!(fake.calls(), [""; 0]);
}

#[test]
fn only_missing_topics_are_created_and_the_last_declaration_counts() {
    let (fake, admin) = cluster_with(&["old"]);
    block_on(admin.create(&[NewTopic::new("old")])).unwrap();
    assert_eq!(fake.calls(), ["describe_topics(old)"]);

    fake.change(|cluster| cluster.calls.clear());
    let topics =
        [NewTopic::new("old"), NewTopic::new("new").partitions(1), NewTopic::new("new").partitions(3)];
    block_on(admin.create(&topics)).unwrap();
    assert_eq!(
        fake.calls(),
        ["describe_topics(new, old)", "create_topics(new)", "describe_topics(new, old)"]
    );
    assert_eq!(block_on(admin.partitions_of(&topics[1], false)).unwrap(), 3);
    let refused = failure(block_on(admin.partitions_of(&NewTopic::new("other"), false)));
    assert_eq!(
        refused,
        ("cannot use topic `other`: it does not exist, and `create_topics` is false".into(), false)
    );
}

#[test]
fn each_leader_is_asked_once_and_each_partition_says_why_it_has_no_end() {
    let (fake, admin) = cluster_with(&[]);
    let partitions = Vec::from_iter((0..5).map(|partition| TopicPartition::new("t", partition)));
    fake.change(|cluster| {
        cluster.add_topic("t", &[Some(1), Some(2), Some(1), None]);
        cluster.ends.insert(partitions[2].clone(), 7);
        cluster.silent_brokers.insert(2);
    });
    let ends = block_on(admin.log_ends(&partitions)).unwrap().into_values();
    let told = ends.map(|end| end.map_or_else(|why| why.to_string(), |end| end.high_watermark.to_string()));
    let expected =
        ["0", "its leader, broker 2, does not answer", "7", "it has no leader", "it does not exist"];
    assert_eq!(Vec::from_iter(told), expected);
    assert_eq!(fake.calls(), ["describe_topics(t)", "log_ends(t-0, t-2)", "log_ends(t-1)"]);
}

#[test]
fn high_watermarks_wait_for_a_silent_leader_but_not_for_a_missing_one() {
    let (fake, admin) = cluster_with(&[]);
    fake.change(|cluster| {
        cluster.add_topic("t", &[Some(2), None]);
        cluster.silent_brokers.insert(2);
    });
    let partitions = [0, 1].map(|partition| TopicPartition::new("t", partition));
    let mut request = pin!(admin.high_watermarks(&partitions));
    start(request.as_mut());
    fake.wait_for_calls(3);
    fake.change(|cluster| cluster.silent_brokers.clear());
    assert_eq!(block_on(request).unwrap(), [(partitions[0].clone(), 0)].into());
}

#[test]
fn settings_that_may_not_be_read_are_none() {
    let (fake, admin) = cluster_with(&[]);
    block_on(admin.create(&[NewTopic::new("t").config("retention.ms", "5")])).unwrap();
    let read = || block_on(admin.setting(&"t".into(), "retention.ms")).unwrap();
    assert_eq!(read().as_deref(), Some("5"));
    fake.change(|cluster| cluster.fail("topic_settings", vec![AdminError::fatal("not authorized"); 2]));
    assert_eq!(read(), None);
    assert_eq!(block_on(admin.readable_settings(names(&["t"]))).unwrap(), None);
}

#[test]
fn many_groups_are_described_in_batches_each_with_its_own_offsets() {
    let (fake, admin) = cluster_with(&["t"]);
    let groups = Vec::from_iter((0..=GROUPS_PER_CALL).map(|number| number.to_string()));
    let partition = TopicPartition::new("t", 0);
    for (group, offset) in groups.iter().zip(0..) {
        block_on(admin.commit(group, [(partition.clone(), offset)].into())).unwrap();
    }
    fake.change(|cluster| cluster.calls.clear());
    let described = block_on(admin.describe_groups(&groups)).unwrap();
    assert_eq!(described.len(), groups.len());
    for (group, offsets) in described {
        assert_eq!(group.listing.group, offsets[&partition].offset.to_string());
    }
    assert_eq!(fake.calls()[2..], ["describe_groups(100)", "group_offsets(100)"]);
}

#[test]
fn a_change_gets_the_whole_timeout_and_a_topic_that_comes_back_counts_as_deleted() {
    let (fake, admin) = cluster_with(&["t"]);
    let layouts = block_on(admin.layouts(&names(&["t"]))).unwrap();
    fake.change(|cluster| cluster.is_blocked = true);
    let mut request = pin!(admin.delete(&layouts));
    start(request.as_mut());
    fake.wait_for_calls(2);
    fake.change(|cluster| cluster.is_blocked = false);
    // The confirmation is sent only when the request is polled again, by which time the topic is back.
    fake.wait_until(|cluster| cluster.topics.is_empty()).add_topic("t", &[Some(1)]);
    block_on(request).unwrap();

    assert_eq!(fake.calls()[1..], ["delete_topics(t)", "describe_topics(t)"]);
    assert!(fake.change(|cluster| cluster.calls[1].1) > LONG / 2);
}
