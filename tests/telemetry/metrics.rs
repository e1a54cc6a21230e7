use std::time::Duration;

use kafka_listen::prelude::*;
use support::listening::scripted;
use support::wait;

use crate::{PROMETHEUS, observed_rig};

/// Waits until the series of this name whose labels hold all of `parts` exist, and add up to `total`.
async fn reaches(total: u32, name: &str, parts: &[&str]) {
    let sum = || {
        let page = PROMETHEUS.render();
        let series =
            page.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix('{')?.split_once("} "));
        let matching = series.filter(|(labels, _)| parts.iter().all(|part| labels.contains(part)));
        matching.map(|(_, value)| value.parse::<u32>().unwrap()).reduce(|sum, value| sum + value)
    };
    wait::equal_async(&format!("{name} with {parts:?}"), Some(total), sum).await;
}

#[tokio::test]
async fn records_retries_and_dead_letters_are_counted_once_each() {
    let rig = observed_rig(1);
    let listener = rig.listener().attempts(2).retry_topics([Duration::from_millis(1)]).handler(scripted);
    let app = rig.start(listener).await;
    let group = [&*rig.group];
    reaches(0, "kafka_listen_dead_letters", &group).await;

    rig.write(&["good", "fail", "bad", "good"]);
    reaches(2, "kafka_listen_dead_letters", &group).await;
    rig.commits(4).await;
    app.shutdown().await.unwrap();

    let source = format!(r#"messaging_destination_name="{}""#, rig.topic);
    let conventional = [&source, r#"messaging_system="kafka""#, r#"messaging_operation_name="process""#];
    reaches(4, "messaging_client_consumed_messages", &conventional).await;
    reaches(4, "messaging_client_consumed_messages", &group).await;
    reaches(2, "kafka_listen_retries", &group).await;
    reaches(6, "messaging_process_duration_count", &group).await;
    reaches(4, "messaging_process_duration_count", &[&rig.group, "error_type="]).await;
    reaches(0, "kafka_listen_skipped", &group).await;
}

#[tokio::test]
async fn a_record_that_is_skipped_or_recovered_is_no_dead_letter() {
    let (skips, recovers) = (observed_rig(1), observed_rig(1));
    let _skipping = skips.start(skips.listener().on_failure(OnFailure::Skip).handler(scripted)).await;
    let recoverer = async |_: ConsumerRecord, _: Failure| {};
    let _recovering = recovers.start(recovers.listener().handler(scripted).recoverer(recoverer)).await;
    for (rig, name) in [(&skips, "kafka_listen_skipped"), (&recovers, "kafka_listen_recovered")] {
        rig.write(&["bad"]);
        reaches(1, name, &[&rig.group]).await;
        reaches(0, "kafka_listen_dead_letters", &[&rig.group]).await;
    }
}

#[tokio::test]
async fn gauges_follow_a_backlog_and_are_zero_for_a_partition_that_was_let_go() {
    let rig = observed_rig(1);
    let config = rig.kafka.config().set("drain_timeout", "10ms");
    let app = rig.start_with(config, rig.listener().ordering(Ordering::Key).handler(scripted)).await;
    rig.write_keyed(&[("a", "done"), ("a", "hold"), ("b", "hold"), ("b", "waits"), ("c", "done")]);

    let group = [&*rig.group];
    rig.probe.sees_at_least(2, "hold").await;
    reaches(2, "kafka_listen_in_flight", &group).await;
    reaches(4, "kafka_listen_lag", &[&rig.group, r#"messaging_destination_partition_id="0""#]).await;
    reaches(3, "kafka_listen_unsettled", &group).await;

    let _ = app.shutdown().await;
    for name in ["kafka_listen_in_flight", "kafka_listen_lag", "kafka_listen_unsettled"] {
        reaches(0, name, &group).await;
    }
    reaches(2, "messaging_process_duration_count", &[&rig.group, "kafka_listen::Cancelled"]).await;
}

#[tokio::test]
async fn every_send_is_counted_with_how_it_ended() {
    let rig = observed_rig(1);
    let template = KafkaTemplate::new(&rig.kafka.config()).await.unwrap();
    template.send(&rig.topic, "awaited").await.unwrap();
    drop(template.send(&rig.topic, "dropped"));
    template.send(&rig.topic, vec![0_u8; 2 << 20]).await.unwrap_err();
    template
        .transaction(async |template| Ok::<_, kafka_listen::Error>(template.send(&rig.topic, "in").await?))
        .await
        .unwrap();

    reaches(4, "messaging_client_sent_messages", &[&rig.topic]).await;
    reaches(1, "messaging_client_sent_messages", &[&rig.topic, r#"error_type="too_large""#]).await;
    reaches(4, "messaging_client_operation_duration_count", &[&rig.topic]).await;
}
