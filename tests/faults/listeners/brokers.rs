use std::net::TcpListener;

use super::*;

#[tokio::test]
async fn an_unreachable_cluster_fails_start_and_is_named() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let servers = format!("127.0.0.1:1,{}", silent.local_addr().unwrap());
    let error =
        wait::within("start to fail", KafkaApp::new(KafkaConfig::new(&servers)).start()).await.unwrap_err();
    assert!(matches!(error, Error::Unreachable { .. }) && error.to_string().contains(&servers), "{error}");
}

#[tokio::test]
async fn each_broker_dying_in_turn_loses_and_repeats_nothing() {
    let rig = rig_on(3, &[]);
    let cluster = rig.kafka.cluster();
    let _app = rig.start(rig.listener().handler(scripted)).await;
    for (broker, value) in (0..).zip(["0", "1", "2"]) {
        cluster.kill(broker).unwrap();
        rig.write(&[value]);
        rig.commits(i64::from(broker) + 1).await;
        cluster.restart(broker).unwrap();
        cluster.wait_in_sync(wait::DEADLINE).unwrap();
    }
    assert_eq!(rig.probe.calls(), ["0", "1", "2"]);
}

#[tokio::test]
async fn health_shows_that_the_cluster_is_away_until_it_is_back() {
    let rig = rig_on(1, &[]);
    let app = rig.start(rig.listener().handler(scripted)).await;
    rig.kafka.cluster().kill(0).unwrap();
    problem(&app, ProblemKind::Unreachable).await;
    let report = app.handle().health();
    assert_eq!((report.ready, report.live), (false, true));

    rig.kafka.cluster().restart(0).unwrap();
    rig.write(&["0"]);
    rig.commits(1).await;
    heals(&app).await;
}

#[tokio::test]
async fn shutdown_with_every_broker_down_lists_what_is_left() {
    let rig = rig_on(1, &[]);
    rig.write(&["hold"]);
    let app = rig
        .start_with(rig.kafka.config().set("drain_timeout", "200ms"), rig.listener().handler(scripted))
        .await;
    rig.probe.sees(&["hold"]).await;
    rig.kafka.cluster().kill(0).unwrap();
    rig.probe.release();
    let send = app.template().send(&rig.topic, "unsent");

    // Far less than the session and delivery timeouts, which librdkafka would wait out.
    let ended = tokio::time::timeout(Duration::from_secs(20), app.shutdown()).await.unwrap();
    let Err(Error::Unfinished(left)) = ended else { panic!("{ended:?}") };
    assert_eq!(
        Vec::from_iter(left.uncommitted.iter().map(|it| (&*it.topic, it.partition, it.offset))),
        [(&*rig.topic, 0, 1)]
    );
    assert_eq!(Vec::from_iter(left.unsent.iter().map(|it| (&*it.topic, it.records))), [(&*rig.topic, 1)]);
    assert!(send.await.is_err());
}

#[tokio::test]
async fn an_evicted_member_rejoins_and_repeats_only_what_was_not_committed() {
    let rig = rig_on(1, &[]);
    rig.write(&["0", "hold"]);
    let _app = rig
        .start_with(rig.kafka.config().set("drain_timeout", "10ms"), rig.listener().handler(scripted))
        .await;
    rig.commits(1).await;
    rig.probe.sees(&["0", "hold"]).await;
    let cluster = rig.kafka.cluster();
    cluster.evict_member(&rig.group, &cluster.group(&rig.group).unwrap().members[0].id).unwrap();
    rig.probe.sees(&["0", "hold", "hold"]).await;
    rig.probe.release();
    rig.commits(2).await;
}
