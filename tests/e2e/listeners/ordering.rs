use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Barrier;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn each_key_keeps_its_order_through_failures() {
    let rig = Rig::new(1);
    rig.kafka.write(
        &rig.topic,
        0,
        (0..3000).map(|n| Record::new(n.to_string()).with_key((n % 50).to_string())),
    );
    let done: Arc<Mutex<HashMap<String, Vec<u32>>>> = Arc::default();
    let shared = Arc::clone(&done);
    let handler = move |Text(n): Text<u32>, Key(key): Key<String>, Attempt(attempt): Attempt| {
        let done = Arc::clone(&shared);
        async move {
            for _ in 0..n % 7 {
                tokio::task::yield_now().await;
            }
            anyhow::ensure!(n % 31 != 0 || attempt > 2, "not yet");
            done.lock().entry(key).or_default().push(n);
            Ok(())
        }
    };
    let _app = rig.start(rig.listener().ordering(Ordering::Key).handler(handler)).await;
    rig.commits(3000).await;
    for key in 0..50 {
        assert_eq!(done.lock()[&key.to_string()], Vec::from_iter((key..3000).step_by(50)));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn thousands_of_calls_are_in_flight_on_one_partition() {
    const CALLS: usize = 5000;
    for ordering in [Ordering::Key, Ordering::None] {
        let rig = Rig::new(1);
        rig.kafka.write(&rig.topic, 0, (0..CALLS).map(|n| Record::new("").with_key(n.to_string())));
        let everyone = Arc::new(Barrier::new(CALLS));
        let meet = move || {
            let everyone = Arc::clone(&everyone);
            async move { _ = everyone.wait().await }
        };
        let _app = rig.start(rig.listener().ordering(ordering).concurrency(CALLS).handler(meet)).await;
        rig.commits(CALLS as i64).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_waits_after_many_quick_ones_holds_up_no_other_key() {
    for ordering in [Ordering::Key, Ordering::None] {
        let rig = Rig::new(1);
        rig.kafka.write(&rig.topic, 0, (0..3000).map(|n| Record::new(n.to_string()).with_key(n.to_string())));
        // In each hundred, the last two wait for each other.
        let pairs: Arc<[Barrier]> = (0..30).map(|_| Barrier::new(2)).collect();
        let handler = move |Text(n): Text<usize>, State(probe): State<Probe>| {
            let pairs = Arc::clone(&pairs);
            async move {
                probe.note("");
                if n % 100 >= 98 {
                    pairs[n / 100].wait().await;
                }
            }
        };
        let _app = rig.start(rig.listener().ordering(ordering).handler(handler)).await;
        rig.commits(3000).await;
        assert_eq!(rig.probe.count(""), 3000);
    }
}

#[tokio::test]
async fn a_slow_key_and_a_failing_key_hold_back_only_themselves() {
    let rig = Rig::new(1);
    rig.write_keyed(&[("a", "hold"), ("b", "fail"), ("a", "a2"), ("b", "b2"), ("c", "c1"), ("c", "c2")]);
    let listener =
        rig.listener().ordering(Ordering::Key).on_failure(OnFailure::RetryForever).max_backoff(ms(10));
    let _app = rig.start(listener.handler(scripted)).await;
    rig.probe.sees_at_least(1, "c2").await;
    rig.probe.sees_at_least(8, "fail").await;
    assert_eq!((rig.probe.count("a2"), rig.probe.count("b2")), (0, 0));
    assert_eq!(rig.committed().unwrap_or(0), 0);

    rig.probe.release();
    rig.commits(6).await;
    assert_eq!(["a2", "b2", "c1", "c2"].map(|value| rig.probe.count(value)), [1; 4]);
}

#[tokio::test]
async fn records_without_a_key_share_one_lane() {
    let rig = Rig::new(1);
    rig.write(&["hold", "second"]);
    rig.write_keyed(&[("key", "keyed")]);
    let _app = rig.start(rig.listener().ordering(Ordering::Key).handler(scripted)).await;
    rig.probe.sees(&["hold", "keyed"]).await;
    rig.probe.release();
    rig.probe.sees(&["hold", "keyed", "second"]).await;
}

#[tokio::test]
async fn a_stuck_partition_that_fills_the_window_leaves_the_others_a_place() {
    let rig = Rig::new(2);
    rig.write(&["hold"; 500]);
    let app = rig
        .start_with(rig.kafka.config().set("listener.max_unsettled", 100), rig.listener().handler(scripted))
        .await;
    let full = rig.partition_where(&app, |partition| partition.window_full).await;
    assert!(full.unsettled <= 100, "{full:?}");
    rig.partition_where(&app, |partition| partition.lag == Some(500)).await;

    rig.kafka.write(&rig.topic, 1, ["other"; 500]);
    wait::equal_async("the other partition", Some(500), || rig.kafka.committed(&rig.group, &rig.topic, 1))
        .await;
    assert_eq!(rig.probe.count("hold"), 1);
    rig.probe.release();
    rig.catches_up().await;
    assert_eq!(rig.probe.calls().len(), 1000);
}

#[tokio::test]
async fn concurrency_limits_the_calls_across_partitions() {
    let rig = Rig::new(4);
    (0..4).for_each(|partition| rig.kafka.write(&rig.topic, partition, ["hold"]));
    let app = rig.start(rig.listener().concurrency(2).handler(scripted)).await;
    let fetched = || health(&app).partitions.iter().map(|partition| partition.unsettled).sum::<usize>();
    wait::equal_async("the records fetched", 4, fetched).await;
    rig.probe.sees(&["hold"; 2]).await;
    rig.probe.release();
    rig.probe.sees(&["hold"; 4]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backlog_far_beyond_the_prefetch_budget_is_handled_once_and_in_order() {
    let rig = Rig::new(4);
    for (partition, from) in
        (0..4).flat_map(|partition| (0..2000).step_by(100).map(move |from| (partition, from)))
    {
        rig.kafka.write(
            &rig.topic,
            partition,
            (from..from + 100).map(|n| Record::new(format!("{partition}{n:0200}"))),
        );
    }
    let config = rig.kafka.config().set("listener.max_unsettled", 200).set("listener.prefetch_bytes", 20_000);
    let _app = rig.start_with(config, rig.listener().handler(scripted)).await;
    rig.catches_up().await;
    for partition in 0..4 {
        let calls = rig.probe.calls();
        let numbers =
            calls.iter().filter_map(|call| call.strip_prefix(&partition.to_string())?.parse::<u32>().ok());
        assert_eq!(Vec::from_iter(numbers), Vec::from_iter(0..2000));
    }
}
