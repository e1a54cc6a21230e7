//! An app makes its producer at the first send.

use std::sync::mpsc;

use broker_sim::Cluster;
use kafka_listen::Error;
use kafka_listen::prelude::*;
use support::listening::{Rig, scripted};
use support::{Kafka, wait};

use super::assert_counts_up_to;

/// An app with no listener that has not sent yet.
async fn start(settings: &[(&str, &str)]) -> (Kafka, RunningApp) {
    let kafka = Kafka::embedded(Cluster::builder().topic("sent", 1, 1).start().unwrap());
    let config = settings.iter().fold(kafka.config(), |config, (key, value)| config.set(key, value));
    (kafka, KafkaApp::new(config).start().await.unwrap())
}

#[tokio::test]
async fn an_app_that_only_listens_never_asks_for_a_producer_id() {
    let rig = Rig::on(Kafka::embedded(Cluster::builder().start().unwrap()), 1);
    rig.write(&["0"]);
    rig.kafka.cluster().fail_next("InitProducerId", 100, "CLUSTER_AUTHORIZATION_FAILED").unwrap();
    let app = rig.start(rig.listener().handler(scripted)).await;
    rig.commits(1).await;
    let template = app.template();
    template.flush().await;
    app.shutdown().await.unwrap();
    assert!(matches!(template.send(&rig.topic, "late").await, Err(SendError::Closed)));
    assert_eq!(rig.kafka.cluster().pending_request_faults(), 100);
}

#[tokio::test]
async fn a_producer_setting_that_only_librdkafka_refuses_fails_the_start() {
    let kafka = Kafka::embedded(Cluster::builder().start().unwrap());
    for (key, value) in [("producer.compression.type", "brotli"), ("producer.linger.ms", "500000")] {
        let error = KafkaApp::new(kafka.config().set(key, value)).start().await.unwrap_err();
        let named = key.trim_start_matches("producer.");
        assert!(matches!(error, Error::Config(_)) && error.to_string().contains(named), "{error}");
    }
}

#[tokio::test]
async fn sends_keep_their_order_while_the_producer_connects_and_after() {
    let (kafka, app) = start(&[]).await;
    let template = app.template();
    assert!(matches!(template.send("no topic", "v").await, Err(SendError::Invalid { .. })));
    let (stored, has_stored) = mpsc::channel();
    template.send("sent", Text(0)).add_callback(move |_| stored.send(()).unwrap(), drop).await;
    let mut count = 1;
    while has_stored.try_recv() == Err(mpsc::TryRecvError::Empty) {
        template.send("sent", Text(count)).add_callback(drop, drop).await;
        count += 1;
    }
    app.shutdown().await.unwrap();
    assert_counts_up_to(&kafka, "sent", count);
}

#[tokio::test]
async fn a_shutdown_cuts_short_the_linger_of_a_first_send() {
    let (kafka, app) = start(&[("linger.ms", "100000")]).await;
    app.template().send("sent", Text(0));
    app.shutdown().await.unwrap();
    assert_counts_up_to(&kafka, "sent", 1);
}

#[tokio::test]
async fn a_first_send_in_an_outage_times_out_and_a_later_one_waits_for_the_broker() {
    let (kafka, app) = start(&[("delivery.timeout.ms", "100")]).await;
    let patient = KafkaApp::new(kafka.config()).start().await.unwrap();
    kafka.cluster().kill(0).unwrap();
    let waiting = patient.template().send("sent", Text(0));
    let error = wait::within("the timeout", app.template().send("sent", "lost")).await.unwrap_err();
    assert!(matches!(error, SendError::TimedOut { possibly_written: false, .. }), "{error:?}");

    kafka.cluster().restart(0).unwrap();
    wait::within("the send", waiting).await.unwrap();
    app.shutdown().await.unwrap();
    assert_counts_up_to(&kafka, "sent", 1);
}

#[tokio::test]
async fn a_shutdown_fails_and_lists_the_sends_whose_producer_never_connected() {
    let (kafka, app) = start(&[("drain_timeout", "100ms")]).await;
    kafka.cluster().kill(0).unwrap();
    let (failed, failure) = mpsc::channel();
    let awaited = app.template().send("sent", "v");
    app.template().send("sent", "v").add_callback(drop, move |error| failed.send(error).unwrap()).await;

    let Err(Error::Unfinished(left)) = wait::within("the shutdown", app.shutdown()).await else {
        panic!("nothing was sent")
    };
    let unsent: Vec<_> = left.unsent.iter().map(|unsent| (unsent.topic.as_str(), unsent.records)).collect();
    assert_eq!(unsent, [("sent", 2)]);
    for error in [awaited.await.unwrap_err(), failure.recv().unwrap()] {
        assert!(error.to_string().contains("closed") && !error.possibly_written(), "{error}");
    }
}
