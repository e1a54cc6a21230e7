use kafka_listen::ListenerBuilder;

use super::*;

/// A scripted listener whose hooks note how many partitions it gains and loses.
fn with_hooks(builder: ListenerBuilder, hooks: &Probe) -> Listener {
    let note = |sign: char| {
        let hooks = hooks.clone();
        move |partitions: Vec<TopicPartition>| {
            hooks.note(format!("{sign}{}", partitions.len()));
            async {}
        }
    };
    builder.handler(scripted).on_assigned(note('+')).on_revoked(note('-'))
}

/// Has a second member join and leave, and returns what the first one's hooks heard.
async fn share_and_take_back(builder: impl Fn(&Rig) -> ListenerBuilder) -> Vec<String> {
    let (rig, hooks) = (Rig::new(4), Probe::default());
    let write_to_each = |value| (0..4).for_each(|partition| rig.kafka.write(&rig.topic, partition, [value]));
    let first = rig.start(with_hooks(builder(&rig), &hooks)).await;
    holds(&first, 4).await;
    write_to_each("alone");
    let second = rig.start(builder(&rig).handler(scripted)).await;
    holds(&second, 2).await;
    holds(&first, 2).await;
    write_to_each("shared");
    second.shutdown().await.unwrap();
    holds(&first, 4).await;
    write_to_each("alone again");
    rig.catches_up().await;
    first.shutdown().await.unwrap();
    assert_eq!(["alone", "shared", "alone again"].map(|value| rig.probe.count(value)), [4; 3]);
    hooks.calls()
}

#[tokio::test]
async fn by_default_a_member_keeps_the_partitions_that_do_not_move() {
    assert_eq!(share_and_take_back(Rig::listener).await, ["+4", "-2", "+2", "-4"]);
}

#[tokio::test]
async fn a_shutdown_lets_the_assignment_hook_end_before_the_revocation_hook_begins() {
    let (rig, hooks) = (Rig::new(1), Probe::default());
    let for_hook = hooks.clone();
    let slow_hook = move |_: Vec<TopicPartition>| {
        let hooks = for_hook.clone();
        async move {
            hooks.note("assigning");
            hooks.released().await;
            // The work that it has left.
            tokio::time::sleep(Duration::from_millis(100)).await;
            hooks.note("assigned");
        }
    };
    let listener = with_hooks(rig.listener().auto_start(false), &hooks).on_assigned(slow_hook);
    let app = rig.start(listener.with_id("slow")).await;
    let handle = app.handle();
    let (stopping, starting) = (handle.stopping(), tokio::spawn(async move { handle.start("slow").await }));
    hooks.sees(&["+1", "assigning"]).await;
    let release = async {
        stopping.await;
        hooks.release();
    };
    tokio::join!(app.shutdown(), release).0.unwrap();
    starting.abort();
    assert_eq!(hooks.calls(), ["+1", "assigning", "assigned", "-1"]);
}

#[tokio::test]
async fn eager_rebalancing_gives_everything_up() {
    let eager = |rig: &Rig| rig.listener().property("partition.assignment.strategy", "range");
    assert_eq!(share_and_take_back(eager).await, ["+4", "-4", "+2", "-2", "+4", "-4"]);
}

#[tokio::test]
async fn the_broker_assigns_under_the_consumer_protocol() {
    let new_protocol =
        |rig: &Rig| rig.listener_without_classic_settings().property("group.protocol", "consumer");
    assert_eq!(share_and_take_back(new_protocol).await, ["+4", "-2", "+2", "-4"]);
}

/// A member that did not say that it was leaving would hold up the next rebalance for longer than any test waits.
fn with_long_session(builder: ListenerBuilder) -> Listener {
    builder.property("session.timeout.ms", 300_000).handler(scripted)
}

#[tokio::test]
async fn a_member_with_no_partitions_leaves_its_group_at_shutdown() {
    for strategy in ["cooperative-sticky", "range"] {
        let rig = Rig::new(1);
        let member = || with_long_session(rig.listener().property("partition.assignment.strategy", strategy));
        let mut apps = vec![rig.start(member()).await, rig.start(member()).await];
        let held = |app| health(app).partitions.len();
        wait::equal_async("the partitions held", 1, || held(&apps[0]) + held(&apps[1])).await;
        let idle = usize::from(held(&apps[0]) == 1);
        apps.remove(idle).shutdown().await.unwrap();
        wait::equal_async("the members", 1, || rig.kafka.describe_group(&rig.group).members.len()).await;
    }
}

#[tokio::test]
async fn members_that_stop_in_the_middle_of_a_rebalance_do_not_hold_it_up() {
    let rig = Rig::new(3);
    let member = || rig.start(with_long_session(rig.listener()));
    let staying = member().await;
    for _ in 0..3 {
        // Each has had its first, empty assignment when it stops, and its going starts a rebalance for the others.
        let visit = async || member().await.shutdown().await.unwrap();
        tokio::join!(visit(), visit(), visit());
    }
    holds(&staying, 3).await;
    wait::equal_async("the members", 1, || rig.kafka.describe_group(&rig.group).members.len()).await;
}

#[tokio::test]
async fn a_static_member_comes_back_without_a_rebalance() {
    let (rig, hooks) = (Rig::new(2), Probe::default());
    let member = |name| rig.listener().property("group.instance.id", name);
    let staying = rig.start(with_hooks(member("staying"), &hooks)).await;
    let mut restarting = rig.start(member("restarting").handler(scripted)).await;
    holds(&restarting, 1).await;
    restarting.shutdown().await.unwrap();
    restarting = rig.start(member("restarting").handler(scripted)).await;
    holds(&restarting, 1).await;
    holds(&staying, 1).await;
    assert_eq!(hooks.calls(), ["+2", "-1"]);
}

#[tokio::test]
async fn a_static_member_that_is_fenced_ends_its_app() {
    let rig = Rig::new(1);
    let twin = || rig.listener().property("group.instance.id", "twin").handler(scripted);
    let (first, _second) = (rig.start(twin()).await, rig.start(twin()).await);
    let handle = first.handle();
    let error = wait::within("the app to end", first.run_until_signal()).await.unwrap_err();
    assert!(error.to_string().contains("fenced"), "{error}");
    assert!(!handle.health().live);
}

#[tokio::test]
async fn a_group_with_other_assignors_is_refused_with_advice() {
    let rig = Rig::new(2);
    let _as_spring =
        rig.start(rig.listener().property("partition.assignment.strategy", "range").handler(scripted)).await;
    let ours =
        KafkaApp::new(rig.kafka.config()).state(Probe::default()).listener(rig.listener().handler(scripted));
    let message = ours.start().await.unwrap_err().to_string();
    assert!(
        message.contains("`cooperative-sticky`") && message.contains("partition.assignment.strategy"),
        "{message}"
    );
}

#[tokio::test]
async fn a_rebalance_waits_for_running_calls_and_repeats_nothing() {
    let (rig, hooks) = (Rig::new(2), Probe::default());
    (0..2).for_each(|partition| rig.kafka.write(&rig.topic, partition, ["hold", "next"]));
    let patient = rig.kafka.config().set("drain_timeout", "2m");
    let _first = rig.start_with(patient, with_hooks(rig.listener(), &hooks)).await;
    rig.probe.sees(&["hold"; 2]).await;
    let second = rig.start(rig.listener().handler(scripted)).await;
    hooks.sees(&["+2", "-1"]).await;
    assert_eq!(health(&second).partitions.len(), 0);

    rig.probe.release();
    holds(&second, 1).await;
    rig.catches_up().await;
    assert_eq!((rig.probe.count("hold"), rig.probe.count("next")), (2, 2));
}

#[tokio::test]
async fn the_revocation_hook_can_acknowledge_what_was_held_back() {
    let rig = Rig::new(1);
    rig.write(&["0"]);
    let probe = rig.probe.clone();
    let flush = move |_| {
        let probe = probe.clone();
        async move { probe.ack_of("0").await.acknowledge() }
    };
    let app = rig.start(rig.listener().handler(keep_ack).on_revoked(flush)).await;
    rig.probe.sees(&["0"]).await;
    app.shutdown().await.unwrap();
    assert_eq!(rig.committed(), Some(1));
}

#[tokio::test]
async fn a_handler_that_outlasts_the_poll_interval_costs_no_membership() {
    let (rig, hooks) = (Rig::new(1), Probe::default());
    rig.write(&["hold"]);
    let strict = rig.listener().property("session.timeout.ms", 6000).property("max.poll.interval.ms", 6000);
    let app = rig
        .start_with(rig.kafka.config().set("listener.stuck_after", "7s"), with_hooks(strict, &hooks))
        .await;
    rig.partition_where(&app, |partition| partition.stuck.is_some()).await;
    rig.probe.release();
    rig.commits(1).await;
    assert_eq!((hooks.calls(), rig.probe.calls()), (vec!["+1".to_owned()], vec!["hold".to_owned()]));
}

#[tokio::test]
async fn several_consumers_are_several_members() {
    let rig = Rig::new(3);
    let app = rig.start(rig.listener().consumers(3).handler(scripted)).await;
    wait::equal_async("the members", 3, || rig.kafka.describe_group(&rig.group).members.len()).await;
    (0..3).for_each(|partition| rig.kafka.write(&rig.topic, partition, ["0"]));
    rig.catches_up().await;
    app.shutdown().await.unwrap();
    assert_eq!(rig.probe.calls(), ["0"; 3]);
}

#[tokio::test]
async fn a_call_that_outlasts_the_poll_interval_does_not_run_on_two_members() {
    let rig = Rig::new(1);
    let eager = || {
        let short =
            rig.listener().property("session.timeout.ms", 6000).property("max.poll.interval.ms", 6000);
        short.property("partition.assignment.strategy", "range")
    };
    // The work takes longer than the group would wait by that setting, and less than the drain timeout.
    let slow = async |value: String, State(probe): State<Probe>| {
        probe.note(value);
        tokio::time::sleep(ms(8500)).await;
    };
    let _first = rig.start(eager().handler(slow)).await;
    rig.write(&["slow"]);
    rig.probe.sees(&["slow"]).await;
    let _second = rig.start(eager().handler(scripted)).await;
    rig.commits(1).await;
    assert_eq!(rig.probe.calls(), ["slow"]);
}

#[tokio::test]
async fn a_stop_in_the_middle_of_a_join_leaves_no_member_behind() {
    for protocol in ["classic", "consumer"] {
        let rig = Rig::new(2);
        let listener = rig.listener_without_classic_settings().property("group.protocol", protocol);
        let listener = listener.consumers(2).auto_start(false).handler(scripted);
        let app = rig.start(listener).await;
        for head_start in (0..60).step_by(2).map(ms) {
            let handle = app.handle();
            let _ = tokio::time::timeout(head_start, handle.start(ID)).await;
            handle.stop(ID).await.unwrap();
            let members = rig.kafka.describe_group(&rig.group).members;
            assert_eq!(members, [], "{protocol}, stopped after {head_start:?}");
        }
        // A member that was given an id and never joined is not listed, but would hold this join up.
        app.handle().start(ID).await.unwrap();
        assert_eq!(health(&app).state, ListenerState::Running, "{protocol}");
    }
}

#[tokio::test]
async fn a_member_that_is_given_no_partitions_is_running() {
    for protocol in ["classic", "consumer"] {
        let rig = Rig::new(1);
        let listener = || rig.listener_without_classic_settings().property("group.protocol", protocol);
        let _first = rig.start(listener().handler(scripted)).await;
        let second = rig.start(listener().handler(scripted)).await;
        wait::equal_async("the state", ListenerState::Running, || health(&second).state).await;
    }
}
