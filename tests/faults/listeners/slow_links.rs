//! Brokers that answer slowly, and one request at a time.

use super::*;

#[tokio::test]
async fn a_dead_letter_is_written_though_each_request_takes_most_of_a_second() {
    let rig = rig_on(1, &[]);
    let app = rig.start(rig.listener().handler(scripted)).await;
    rig.commits(0).await;
    rig.kafka.cluster().latency(0, Duration::from_millis(600)).unwrap();
    rig.write(&["bad", "good"]);
    rig.probe.sees(&["bad", "good"]).await;
    assert_eq!(health(&app).problem(ProblemKind::Unreachable), None);
    rig.kafka.cluster().heal(0).unwrap();
    assert_eq!(rig.dead_values(), ["bad"]);
}

#[tokio::test]
async fn thirty_listeners_write_their_first_dead_letters_over_a_slow_link() {
    let rig = rig_on(1, &[]);
    let topics: Vec<String> = (0..30).map(|_| rig.kafka.topic("input", 1)).collect();
    topics.iter().for_each(|topic| rig.kafka.write(topic, 0, ["bad", "good"]));
    let listeners =
        topics.iter().map(|topic| Listener::builder(topic).topic(topic).group(topic).handler(scripted));
    rig.kafka.cluster().latency(0, Duration::from_millis(100)).unwrap();
    let app = KafkaApp::new(rig.kafka.config()).state(rig.probe.clone()).listeners(listeners);
    let app = app.start().await.unwrap();
    rig.probe.sees_at_least(topics.len(), "good").await;
    let health = app.handle().health();
    assert!(health.listeners.iter().all(|it| it.problem(ProblemKind::Unreachable).is_none()), "{health:?}");
}
