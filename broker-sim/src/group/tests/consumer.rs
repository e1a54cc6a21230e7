use GroupState::*;
use ResponseError::*;
use proptest::prelude::*;

use super::*;

fn joined(rig: &mut Rig, mut consumer: Consumer) -> Consumer {
    rig.beat(&mut consumer).unwrap();
    consumer
}

fn static_consumer(member_id: &str) -> Consumer {
    Consumer(Consumer::new(member_id).0.with_instance_id(Some(text("pod-0"))))
}

#[test]
fn a_partition_moves_only_after_its_owner_has_confirmed_giving_it_up() {
    let mut rig = Rig::new();
    let mut a = joined(&mut rig, Consumer::new("a"));
    assert_eq!((a.owned(), a.0.member_epoch), (vec![0, 1, 2, 3], 2));
    let mut b = joined(&mut rig, Consumer::new("b"));
    rig.beat(&mut a).unwrap();
    rig.beat(&mut b).unwrap();
    assert_eq!((a.owned(), a.0.member_epoch, b.owned(), rig.state().1), (vec![0, 1], 2, vec![], Reconciling));

    rig.fail_over();
    rig.beat(&mut a).unwrap();
    rig.beat(&mut b).unwrap();
    assert_eq!((a.0.member_epoch, b.owned(), rig.state().1), (3, vec![2, 3], Stable));
}

#[test]
fn a_member_that_does_not_give_up_partitions_is_fenced_at_its_rebalance_timeout() {
    let mut rig = Rig::new();
    let stuck = joined(&mut rig, Consumer::new("a"));
    let mut b = joined(&mut rig, Consumer::new("b"));
    for _ in 0..6 {
        rig.beat(&mut stuck.clone()).unwrap();
        rig.wait(REBALANCE_MS / 6);
    }
    assert_eq!(rig.beat(&mut stuck.clone()), Err(UnknownMemberId));
    rig.beat(&mut b).unwrap();
    assert_eq!(b.owned(), [0, 1, 2, 3]);
}

#[test]
fn a_lost_reply_is_forgiven_and_any_other_wrong_epoch_is_fenced() {
    let mut rig = Rig::new();
    let mut a = joined(&mut rig, Consumer::new("a"));
    rig.set_topic(TOPIC, 1, 6);
    rig.beat(&mut a.clone()).unwrap();
    rig.beat(&mut a).unwrap();
    assert_eq!((a.0.member_epoch, a.owned().len()), (3, 6));
    for epoch in [1, 4] {
        assert_eq!(rig.beat(&mut Consumer(a.0.clone().with_member_epoch(epoch))), Err(FencedMemberEpoch));
    }
}

#[test]
fn an_older_epoch_may_commit_only_partitions_held_since_then() {
    let mut rig = Rig::new();
    let mut a = joined(&mut rig, Consumer::new("a"));
    rig.set_topic(TOPIC, 1, 5);
    rig.beat(&mut a).unwrap();
    rig.fail_over();
    assert_eq!(rig.commit("a", 2, 0, 1), Ok(()));
    assert_eq!(rig.commit("a", 2, 4, 1), Err(StaleMemberEpoch));
    assert_eq!(rig.commit("a", 3, 4, 1), Ok(()));
    assert_eq!(rig.commit("a", 4, 4, 1), Err(StaleMemberEpoch));
    assert_eq!(rig.commit("", -1, 4, 1), Err(UnknownMemberId));
}

#[test]
fn a_regex_follows_the_topics_whose_whole_name_it_matches() {
    let mut rig = Rig::new();
    let by_regex = |regex| {
        let request = Consumer::new("a").0.with_subscribed_topic_names(None);
        Consumer(request.with_subscribed_topic_regex(Some(text(regex))))
    };
    assert_eq!(rig.beat(&mut by_regex("a)(b")), Err(InvalidRegularExpression));
    assert_eq!(rig.summary(), None);

    let mut a = joined(&mut rig, by_regex("voice|orders-.*"));
    assert!(a.owned().is_empty());
    rig.set_topic("orders-eu", 2, 2);
    rig.beat(&mut a).unwrap();
    assert!(a.owned().is_empty(), "the match comes after the reply");
    rig.beat(&mut a).unwrap();
    assert_eq!(a.owned(), [0, 1]);
    rig.fail_over();
    let epoch = a.0.member_epoch;
    rig.beat(&mut a).unwrap();
    assert_eq!((a.0.member_epoch, a.owned()), (epoch, vec![0, 1]));
}

#[test]
fn named_topics_are_assigned_before_those_of_a_new_regex() {
    let mut rig = Rig::new();
    rig.set_topic("orders-eu", 2, 2);
    let both = Consumer::new("a").0.with_subscribed_topic_regex(Some(text("orders-.*")));
    let mut a = joined(&mut rig, Consumer(both));
    assert_eq!(a.owned().len(), 4);
    rig.beat(&mut a).unwrap();
    assert_eq!(a.owned().len(), 6);
}

#[test]
fn a_regex_finds_a_topic_that_is_no_longer_hidden_at_its_next_refresh() {
    let mut rig = Rig::with(GroupConfig { regex_refresh_interval_ms: 10_000, ..config() });
    let request = Consumer::new("a").0.with_subscribed_topic_names(None);
    let request = request.with_subscribed_topic_regex(Some(text(".*")));
    let hidden = BTreeSet::from([TOPIC.to_owned()]);
    let reply = rig.call(|m, step| m.consumer_heartbeat(step, &request, &ClientInfo::default(), &hidden));
    let mut a = Consumer(request.with_member_epoch(reply.unwrap().member_epoch));
    for (wait_ms, owned) in [(9_999, 0), (0, 0), (1, 0), (0, 4)] {
        rig.wait(wait_ms);
        rig.beat(&mut a).unwrap();
        assert_eq!(a.owned().len(), owned);
    }
}

#[test]
fn a_static_member_keeps_its_partitions_over_a_restart_until_its_session_ends() {
    let mut rig = Rig::new();
    let old = joined(&mut rig, static_consumer("old"));
    assert_eq!(rig.beat(&mut static_consumer("new")), Err(UnreleasedInstanceId));
    rig.beat(&mut Consumer(old.0.clone().with_member_epoch(-2))).unwrap();
    let new = joined(&mut rig, static_consumer("new"));
    assert_eq!((new.0.member_epoch, new.owned()), (2, vec![0, 1, 2, 3]));
    assert_eq!(rig.beat(&mut old.clone()), Err(FencedInstanceId));

    rig.beat(&mut Consumer(new.0.with_member_epoch(-2))).unwrap();
    rig.wait(45_000);
    assert_eq!(rig.state().1, Empty);
}

#[test]
fn members_choose_among_the_configured_assignors() {
    let mut rig = Rig::new();
    let with_assignor = |name| Consumer(Consumer::new("a").0.with_server_assignor(Some(text(name))));
    assert_eq!(rig.beat(&mut with_assignor("sticky")), Err(UnsupportedAssignor));
    joined(&mut rig, with_assignor("range"));
    assert_eq!(rig.summary().unwrap().assignor.unwrap(), "range");
}

#[test]
fn targets_are_computed_at_most_once_an_interval() {
    let mut rig = Rig::with(GroupConfig::new(&Settings::of(&[("group.consumer.max.size", "2")])));
    let mut a = joined(&mut rig, Consumer::new("a"));
    joined(&mut rig, Consumer::new("b"));
    assert_eq!(rig.beat(&mut Consumer::new("c")), Err(GroupMaxSizeReached));
    rig.beat(&mut a).unwrap();
    assert_eq!((a.owned().len(), rig.state().1), (4, Assigning));
    rig.wait(1_000);
    rig.beat(&mut a).unwrap();
    assert_eq!(a.owned().len(), 2);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn no_partition_has_two_owners_and_the_log_always_gives_back_the_group(
        events in prop::collection::vec((0..4usize, 0..12), 1..80),
    ) {
        let mut rig = Rig::new();
        let fresh = |member: usize| Consumer::new(&member.to_string());
        let mut consumers: Vec<_> = (0..4).map(fresh).collect();
        let mut partitions = 4;
        let settle = (0..20).map(|turn| (turn % 4, 11));
        for (member, event) in events.into_iter().chain(settle) {
            let consumer = &mut consumers[member];
            match event {
                0 => {
                    let _ = rig.beat(&mut Consumer(consumer.0.clone().with_member_epoch(-1)));
                    *consumer = fresh(member);
                }
                1 => {
                    partitions += 1;
                    rig.set_topic(TOPIC, 1, partitions);
                }
                2 => {
                    let describe = |rig: &mut Rig| rig.call(|m, step| m.describe_consumer(step.catalog, GROUP));
                    let before = describe(&mut rig);
                    rig.fail_over();
                    prop_assert_eq!(describe(&mut rig), before);
                }
                3 => drop(rig.beat(&mut consumer.clone())),
                _ => {
                    if rig.beat(consumer).is_err() {
                        *consumer = fresh(member);
                    }
                }
            }
            let owned: Vec<i32> = consumers.iter().flat_map(Consumer::owned).collect();
            prop_assert_eq!(owned.iter().collect::<BTreeSet<_>>().len(), owned.len());
        }
        prop_assert_eq!(rig.state().1, Stable);
        prop_assert_eq!(consumers.iter().flat_map(Consumer::owned).count(), partitions as usize);
    }
}
