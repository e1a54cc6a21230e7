use std::time::UNIX_EPOCH;

use super::*;

#[tokio::test]
async fn a_paused_listener_keeps_its_partitions_and_starts_no_call() {
    let rig = Rig::new(1);
    let app = rig.start(rig.listener().handler(scripted)).await;
    rig.write(&["hold", "1"]);
    rig.probe.sees(&["hold"]).await;
    app.handle().pause(ID).unwrap();
    rig.probe.release();
    rig.commits(1).await;
    rig.write(&["2"]);
    rig.partition_where(&app, |partition| partition.unsettled == 2 && partition.lag == Some(2)).await;
    assert_eq!((health(&app).state, rig.probe.calls().len()), (ListenerState::Paused, 1));

    app.handle().resume(ID).unwrap();
    rig.probe.sees(&["hold", "1", "2"]).await;
}

#[tokio::test]
async fn a_listener_starts_and_stops_on_request() {
    let rig = Rig::new(1);
    rig.write(&["0"]);
    let app = rig.start(rig.listener().auto_start(false).handler(scripted)).await;
    assert_eq!(health(&app).state, ListenerState::Stopped);
    for (round, calls) in [&["0"][..], &["0", "1"]].into_iter().enumerate() {
        app.handle().start(ID).await.unwrap();
        rig.probe.sees(calls).await;
        app.handle().stop(ID).await.unwrap();
        assert_eq!((health(&app).state, rig.committed()), (ListenerState::Stopped, Some(round as i64 + 1)));
        assert_eq!(rig.kafka.describe_group(&rig.group).members, []);
        rig.write(&["1"]);
    }
}

#[tokio::test]
async fn seeking_goes_to_an_offset_a_time_or_an_end() {
    let rig = Rig::new(1);
    let now = UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    rig.kafka.write(&rig.topic, 0, (0..3).map(|n| Record::new(n.to_string()).with_timestamp(now + 10 * n)));
    let app = rig.start(rig.listener().handler(scripted)).await;
    let mut expected = vec!["0", "1", "2"];
    let time = UNIX_EPOCH + ms(now as u64 + 5);
    for (to, again) in
        [(SeekTo::Offset(2), &["2"][..]), (time.into(), &["1", "2"]), (SeekTo::Earliest, &["0", "1", "2"])]
    {
        rig.probe.sees(&expected).await;
        app.handle().seek(ID, &rig.topic, 0, to).await.unwrap();
        expected.extend(again);
    }
    rig.probe.sees(&expected).await;

    app.handle().pause(ID).unwrap();
    rig.write(&["passed over"]);
    app.handle().seek_all(ID, SeekTo::Latest).await.unwrap();
    rig.commits(4).await;
    app.handle().resume(ID).unwrap();
    rig.write(&["4"]);
    expected.push("4");
    rig.probe.sees(&expected).await;
}

#[tokio::test]
async fn a_rewind_is_committed() {
    let rig = Rig::new(1);
    rig.write(&["0", "1"]);
    let app = rig.start(rig.listener().handler(scripted)).await;
    rig.commits(2).await;
    app.handle().pause(ID).unwrap();
    app.handle().seek(ID, &rig.topic, 0, 1).await.unwrap();
    rig.commits(1).await;
}

#[tokio::test]
async fn a_stuck_record_can_be_skipped_whether_it_runs_or_waits() {
    let rig = Rig::new(1);
    rig.write(&["hold", "fail", "2"]);
    let app = rig.start(rig.listener().backoff(HOUR).handler(scripted)).await;
    rig.probe.sees(&["hold"]).await;
    app.handle().skip(ID, &rig.topic, 0, 0).await.unwrap();
    rig.probe.sees(&["hold", "fail"]).await;
    app.handle().skip(ID, &rig.topic, 0, 1).await.unwrap();
    rig.commits(3).await;
    assert_eq!((rig.probe.calls().len(), rig.dead_values().len()), (3, 0));
}

#[tokio::test]
async fn a_control_that_cannot_be_obeyed_says_why() {
    let rig = Rig::new(1);
    rig.write(&["0"]);
    let app = rig.start(rig.listener().handler(scripted)).await;
    rig.commits(1).await;
    let handle = app.handle();
    let refusals = [
        (handle.pause("nobody"), "no listener `nobody`"),
        (handle.seek(ID, &rig.topic, 0, 2).await, "has offsets 0 to 1, and not 2"),
        (handle.seek(ID, &rig.topic, 7, 0).await, "does not hold"),
        (handle.skip(ID, &rig.topic, 0, 0).await, "no unsettled record at offset 0"),
    ];
    for (result, reason) in refusals {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(reason), "{message}");
    }
    app.shutdown().await.unwrap();
    assert!(handle.start(ID).await.unwrap_err().to_string().contains("shutting down"));
}
