use super::*;

async fn dead_letters(rig: &Rig) -> Vec<String> {
    read_committed(&rig.kafka, &format!("{}-dlt", rig.topic)).await
}

#[tokio::test]
async fn many_records_share_a_transaction() {
    let pipeline @ Pipeline { rig, output } = &Pipeline::on(Kafka::start());
    let values: Vec<String> = (0..2000).map(|n| n.to_string()).collect();
    rig.kafka.write(&rig.topic, 0, values.iter().map(Record::new));
    let app = rig.start(pipeline.listener(rig.listener())).await;
    rig.commits(2000).await;
    app.shutdown().await.unwrap();
    assert_eq!(pipeline.outputs().await, values);
    assert!(rig.kafka.end_offset(output, 0) < 2500, "each transaction leaves a marker");
    assert!(rig.kafka.commits(&rig.group, &rig.topic)[&0].leader_epoch >= 0);
}

#[tokio::test]
async fn neither_output_nor_offset_shows_before_the_commit() {
    let pipeline @ Pipeline { rig, output } = &Pipeline::on(Kafka::start());
    let app = rig
        .start_with(rig.kafka.config().set("drain_timeout", "10ms"), pipeline.listener(rig.listener()))
        .await;
    // Where the partition starts is committed only while no transaction is under way.
    rig.commits(0).await;
    rig.write(&["hold"]);
    wait::until_async("the send to be written", || rig.kafka.end_offset(output, 0) > 0).await;
    app.handle().stop(ID).await.unwrap();
    assert_eq!((pipeline.outputs().await.len(), rig.committed()), (0, Some(0)));

    rig.probe.release();
    app.handle().start(ID).await.unwrap();
    rig.commits(1).await;
    assert_eq!(pipeline.outputs().await, ["hold"]);
}

#[tokio::test]
async fn the_sends_of_failed_attempts_never_show() {
    let pipeline @ Pipeline { rig, .. } = &Pipeline::on(Kafka::start());
    rig.write(&["0", "1", "fail", "3", "bad", "huge", "6"]);
    let _app = rig.start(pipeline.listener(rig.listener().attempts(2))).await;
    rig.commits(7).await;
    assert_eq!(pipeline.outputs().await, ["0", "1", "3", "6"]);
    assert_eq!(dead_letters(rig).await, ["fail", "bad", "huge"]);
}

#[tokio::test]
async fn a_refused_send_costs_the_next_record_no_attempt() {
    let pipeline @ Pipeline { rig, .. } = &Pipeline::on(Kafka::start());
    let _app = rig.start(pipeline.listener(rig.listener().attempts(1))).await;
    for (value, offset) in ["0", "huge", "2", "3"].into_iter().zip(1..) {
        rig.write(&[value]);
        rig.commits(offset).await;
    }
    assert_eq!(pipeline.outputs().await, ["0", "2", "3"]);
}

#[tokio::test]
async fn a_failure_that_sent_nothing_repeats_no_other_record() {
    let Pipeline { rig, output } = &Pipeline::on(Kafka::start());
    rig.write(&["0", "1", "bad", "3"]);
    let echo =
        async |value: String, probe: State<Probe>| scripted(value.clone(), probe).await.map(|()| value);
    let _app = rig.start(rig.listener().transactional(true).send_to(output).handler(echo)).await;
    rig.commits(4).await;
    assert_eq!(rig.probe.calls(), ["0", "1", "bad", "3"]);
    assert_eq!(read_committed(&rig.kafka, output).await, ["0", "1", "3"]);
}

#[tokio::test]
async fn a_batch_is_one_transaction() {
    let Pipeline { rig, output } = &Pipeline::on(Kafka::start());
    rig.write(&["filtered", "1", "2", "bad", "4"]);
    let target = output.clone();
    let copy = async move |batch: Batch<String>, template: KafkaTemplate| {
        batch.values().for_each(|value| drop(template.send(&target, value)));
        anyhow::ensure!(batch.values().all(|value| value != "bad"), "one of them is bad");
        Ok(())
    };
    let listener = rig.listener().transactional(true).attempts(1).handler(copy);
    let _app = rig.start(listener.filter(|record| record.offset() > 0)).await;
    rig.commits(5).await;
    assert_eq!(read_committed(&rig.kafka, output).await, ["1", "2", "4"]);
    assert_eq!(dead_letters(rig).await, ["bad"]);
}

#[tokio::test]
async fn a_handler_can_open_a_transaction_of_its_own_when_the_listener_has_every_turn() {
    let Pipeline { rig, output } = &Pipeline::on(Kafka::start());
    rig.write(&["0"]);
    let template = KafkaTemplate::new(&rig.kafka.config().set("max_transactions", 1)).await.unwrap();
    let (shared, target) = (template.clone(), output.clone());
    let audit = async move |value: String| {
        shared.transaction(|tx| async move { anyhow::Ok(tx.send(target, value).await?) }).await.map(drop)
    };
    let app = KafkaApp::new(rig.kafka.config()).with_template(template);
    let _app = app.listener(rig.listener().transactional(true).handler(audit)).start().await.unwrap();
    rig.commits(1).await;
    assert_eq!(read_committed(&rig.kafka, output).await[..1], ["0"]);
}

#[tokio::test]
async fn a_retry_topic_gives_the_output_once() {
    let pipeline @ Pipeline { rig, .. } = &Pipeline::on(Kafka::start());
    rig.write(&["fail", "1"]);
    let listener = rig
        .listener()
        .attempts(1)
        .retry_topics([ms(1)])
        .max_backoff(ms(20))
        .on_failure(OnFailure::RetryForever);
    let _app = rig.start(pipeline.listener(listener)).await;
    rig.commits(2).await;
    rig.probe.release();
    let retries = format!("{}-{}-retry-1", rig.topic, rig.group);
    wait::equal_async("the retry topic's lag", 0, || rig.kafka.lag(&rig.group, &retries)).await;
    assert_eq!(pipeline.outputs().await, ["1", "fail"]);
}

#[tokio::test]
async fn skipping_and_seeking_are_committed_without_a_transaction() {
    let pipeline @ Pipeline { rig, .. } = &Pipeline::on(Kafka::start());
    rig.write(&["0", "hold"]);
    let app = rig.start(pipeline.listener(rig.listener().partitions([0]))).await;
    rig.probe.sees_at_least(1, "hold").await;
    app.handle().skip(ID, &rig.topic, 0, 1).await.unwrap();
    rig.commits(2).await;
    assert_eq!(pipeline.outputs().await, ["0"]);

    app.handle().pause(ID).unwrap();
    app.handle().seek(ID, &rig.topic, 0, 0).await.unwrap();
    rig.commits(0).await;
}
