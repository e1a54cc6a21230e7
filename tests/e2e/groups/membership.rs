use std::collections::BTreeSet;

use support::member::{Member, Protocol};
use support::{Kafka, unique, wait};

/// Adds a second member to a group on three partitions, takes it away again, and returns how many
/// partitions the first had to give up for it.
fn share_and_take_back(protocol: Protocol) -> usize {
    let kafka = Kafka::start();
    let (topic, group) = (kafka.topic("shared", 3), unique("workers"));
    let join = || Member::join(kafka.bootstrap_servers(), &group, &topic, protocol, &[]);
    let first = join();
    Member::await_shares(&[&first], &[3]);
    let second = join();
    Member::await_shares(&[&first, &second], &[2, 1]);
    let given_up = first.seen().revoked.len();

    (0..3).for_each(|partition| kafka.write(&topic, partition, ["prize"]));
    for member in [&first, &second] {
        let owned = member.seen().owned;
        wait::equal("the partitions that a member has read", owned.clone(), || {
            member.seen().records.iter().map(|(partition, _)| *partition).collect::<BTreeSet<_>>()
        });
        owned.into_iter().for_each(|partition| member.commit(partition, 1, "").unwrap());
    }
    assert_eq!(kafka.lag(&group, &topic), 0);

    drop(second);
    Member::await_shares(&[&first], &[3]);
    given_up
}

#[test]
fn an_eager_member_gives_up_everything_to_share() {
    assert_eq!(share_and_take_back(Protocol::Eager), 3);
}

#[test]
fn a_cooperative_member_gives_up_only_what_moves() {
    assert_eq!(share_and_take_back(Protocol::Cooperative), 1);
}

#[test]
fn under_the_consumer_protocol_a_member_gives_up_only_what_moves() {
    assert_eq!(share_and_take_back(Protocol::Consumer), 1);
}

#[test]
fn a_static_member_restarts_without_a_rebalance_and_fences_its_twin() {
    let kafka = Kafka::start();
    let (topic, group) = (kafka.topic("pinned", 4), unique("pods"));
    let pod = |name| {
        Member::join(
            kafka.bootstrap_servers(),
            &group,
            &topic,
            Protocol::Eager,
            &[("group.instance.id", name)],
        )
    };
    let steady = pod("pod-0");
    Member::await_shares(&[&steady], &[4]);
    let old = pod("pod-1");
    Member::await_shares(&[&steady, &old], &[2, 2]);
    let revoked = steady.seen().revoked;

    drop(old);
    let new = pod("pod-1");
    Member::await_shares(&[&steady, &new], &[2, 2]);
    let twin = pod("pod-1");
    Member::await_shares(&[&steady, &twin], &[2, 2]);
    wait::until("the twin to be fenced", || {
        new.seen().errors.iter().any(|error| error.to_lowercase().contains("fatal"))
    });
    assert_eq!(steady.seen().revoked, revoked);
}
