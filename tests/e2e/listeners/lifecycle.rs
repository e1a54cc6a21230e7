use kafka_listen::SendError;

use super::*;

#[tokio::test]
async fn mistakes_in_the_app_fail_start_by_name_before_any_connection() {
    let app = || KafkaApp::new(KafkaConfig::new("127.0.0.1:1"));
    let listener = || Listener::builder("twin").topic("topic").group("group").handler(scripted);
    let mistakes = [
        (app().state(Probe::default()).listeners([listener(), listener()]), "`twin`"),
        (app().state(1_u8).state(2_u8), "`u8` was given twice"),
        (app().listener(listener()), "Probe>`, which the app lacks"),
    ];
    for (app, named) in mistakes {
        let message = app.start().await.unwrap_err().to_string();
        assert!(message.contains(named), "{message}");
    }
}

#[tokio::test]
async fn start_returns_with_the_group_joined() {
    let rig = Rig::new(3);
    let app = rig.start(rig.listener().handler(scripted)).await;
    let report = app.handle().health();
    assert!(report.ready && report.live);
    assert_eq!(
        (report.listeners[0].state, report.listeners[0].partitions.len()),
        (ListenerState::Running, 3)
    );
    assert_eq!(serde_json::to_value(&report).unwrap()["listeners"][0]["state"], "running");
}

#[tokio::test]
async fn shutdown_finishes_the_running_call_commits_and_closes_the_producer_last() {
    let rig = Rig::new(1);
    let output = rig.kafka.topic("output", 1);
    rig.write(&["hold", "never"]);
    let target = output.clone();
    let handler = move |value: String, probe: State<Probe>, template: KafkaTemplate| {
        let target = target.clone();
        async move { scripted(value.clone(), probe).await.map(|()| drop(template.send(target, value))) }
    };
    let app = rig.start(rig.listener().handler(handler)).await;
    rig.probe.sees(&["hold"]).await;
    let (handle, template) = (app.handle(), app.template());
    let shutdown = tokio::spawn(app.shutdown());
    handle.stopping().await;
    assert!(!handle.health().ready);
    rig.probe.release();
    shutdown.await.unwrap().unwrap();

    assert_eq!((rig.probe.calls().len(), rig.committed(), rig.kafka.read(&output).len()), (1, Some(1), 1));
    assert_eq!(rig.kafka.describe_group(&rig.group).members, []);
    assert!(matches!(template.send(&output, "late").await, Err(SendError::Closed)));
}

#[tokio::test]
async fn a_call_that_outlasts_the_drain_is_cancelled_and_not_counted() {
    let rig = Rig::new(1);
    rig.write(&["0", "hold"]);
    let app = rig
        .start_with(
            rig.kafka.config().set("drain_timeout", "50ms"),
            rig.listener().attempts(1).handler(scripted),
        )
        .await;
    rig.probe.sees(&["0", "hold"]).await;
    // After the drain, a commit has only a second.
    rig.commits(1).await;
    wait::within("the shutdown", app.shutdown()).await.unwrap();
    assert_eq!((rig.committed(), rig.dead_values().len()), (Some(1), 0));
}

#[tokio::test]
async fn a_failure_during_shutdown_is_not_dead_lettered() {
    let rig = Rig::new(1);
    rig.write(&["hold"]);
    let then_fail = |value: String, probe: State<Probe>| async {
        scripted(value, probe).await?;
        Err::<(), _>(anyhow::anyhow!("the pool is closed"))
    };
    let app = rig.start(rig.listener().attempts(1).handler(then_fail)).await;
    rig.probe.sees(&["hold"]).await;
    let stopping = app.handle().stopping();
    let (ended, ()) = tokio::join!(app.shutdown(), async {
        stopping.await;
        rig.probe.release();
    });
    ended.unwrap();
    assert_eq!((rig.committed().unwrap_or(0), rig.dead_values().len()), (0, 0));
}

#[tokio::test]
async fn dropping_the_app_stops_its_listeners_and_frees_its_state() {
    let rig = Rig::new(1);
    let state = std::sync::Arc::new(());
    let app = KafkaApp::new(rig.kafka.config()).state(state.clone()).state(rig.probe.clone());
    drop(app.listener(rig.listener().handler(scripted)).start().await.unwrap());
    wait::equal_async("the members", 0, || rig.kafka.describe_group(&rig.group).members.len()).await;
    wait::equal_async("the owners of the state", 1, || std::sync::Arc::strong_count(&state)).await;
}

#[tokio::test]
async fn an_adopted_template_is_flushed_and_closed_with_the_app() {
    let rig = Rig::new(1);
    let template = KafkaTemplate::new(&rig.kafka.config()).await.unwrap();
    let app = KafkaApp::new(rig.kafka.config()).with_template(template.clone()).start().await.unwrap();
    drop(template.send(&rig.topic, "unawaited"));
    app.shutdown().await.unwrap();
    assert_eq!(rig.kafka.read(&rig.topic).len(), 1);
    assert!(matches!(template.send(&rig.topic, "late").await, Err(SendError::Closed)));
}

/// The client that checks the producer's settings has no servers, and librdkafka remarks on that.
#[tokio::test]
async fn an_app_that_never_sends_logs_nothing_about_missing_servers() {
    let kafka = Kafka::start();
    let config = KafkaConfig::new(kafka.config().get("bootstrap.servers").unwrap());
    KafkaApp::new(config).start().await.unwrap().shutdown().await.unwrap();
    assert_eq!(logs::containing(&["No `bootstrap.servers` configured"]), [""; 0]);
}
