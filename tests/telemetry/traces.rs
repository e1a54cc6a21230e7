use kafka_listen::prelude::*;
use opentelemetry::baggage::BaggageExt;
use opentelemetry::trace::{SpanId, SpanKind, Status};
use opentelemetry_sdk::trace::SpanData;
use support::listening::{Probe, scripted};
use support::{Record, wait};
use tracing::Instrument;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::{SPANS, observed_rig};

const TRACE: &str = "0123456789abcdef0123456789abcdef";

/// Waits until this many spans with this name have ended.
async fn spans<const N: usize>(name: &str) -> [SpanData; N] {
    let named = || Vec::from_iter(SPANS.lock().iter().filter(|span| span.name == name).cloned()).try_into();
    wait::ok_async(&format!("{N} spans named {name}"), named).await
}

fn attribute(span: &SpanData, key: &str) -> Option<String> {
    span.attributes.iter().find(|pair| pair.key.as_str() == key).map(|pair| pair.value.to_string())
}

fn sent_by(span: u64) -> String {
    format!("00-{TRACE}-{span:016x}-01")
}

#[tokio::test]
async fn a_trace_runs_from_a_send_through_the_handler_to_what_it_sends() {
    let rig = observed_rig(1);
    let output = rig.kafka.topic("output", 1);
    let app = rig.start(rig.listener().send_to(&output).handler(async |value: String| value)).await;

    let request = tracing::info_span!("request", otel.name = rig.group);
    let mut kept = Box::pin(request.in_scope(|| app.template().send(&rig.topic, "order")));
    kept.as_mut().instrument(request).await.unwrap();

    let [request] = spans(&rig.group).await;
    let [send] = spans(&format!("send {}", rig.topic)).await;
    let [process] = spans(&format!("process {}", rig.topic)).await;
    let [onward] = spans(&format!("send {output}")).await;
    for (parent, child) in [(&request, &send), (&send, &process), (&process, &onward)] {
        assert_eq!(child.parent_span_id, parent.span_context.span_id(), "{}", child.name);
        assert_eq!(child.span_context.trace_id(), request.span_context.trace_id(), "{}", child.name);
    }
    assert_eq!([&send.span_kind, &process.span_kind], [&SpanKind::Producer, &SpanKind::Consumer]);
    for (span, operation) in [(&send, "send"), (&process, "process")] {
        for (key, value) in [
            ("messaging.system", "kafka"),
            ("messaging.operation.name", operation),
            ("messaging.operation.type", operation),
            ("messaging.destination.name", &rig.topic),
            ("messaging.destination.partition.id", "0"),
            ("messaging.kafka.offset", "0"),
        ] {
            assert_eq!(attribute(span, key).as_deref(), Some(value), "{key} of {operation}");
        }
    }
    assert_eq!(attribute(&process, "messaging.consumer.group.name"), Some(rig.group.clone()));
    let on_the_wire = format!("00-{}-{}-01", send.span_context.trace_id(), send.span_context.span_id());
    assert_eq!(rig.kafka.read(&rig.topic)[0].header("traceparent"), Some(on_the_wire.as_bytes()));
}

#[tokio::test]
async fn a_plain_handler_continues_the_trace_and_baggage_of_another_client() {
    let rig = observed_rig(1);
    let record =
        Record::new("order").with_header("traceparent", sent_by(7)).with_header("baggage", "tenant=north");
    rig.kafka.write(&rig.topic, 0, [record, Record::new("junk").with_header("traceparent", b"00-\xff")]);
    let handler = |_: String, State(probe): State<Probe>| {
        probe.note(format!(
            "{:?}",
            tracing::Span::current().context().baggage().get("tenant").map(|tenant| tenant.as_str())
        ));
    };
    let _app = rig.start(rig.listener().blocking_handler(handler)).await;

    let [continued, fresh] = spans(&format!("process {}", rig.topic)).await;
    assert_eq!(continued.span_context.trace_id().to_string(), TRACE);
    assert_eq!([continued.parent_span_id, fresh.parent_span_id], [SpanId::from(7), SpanId::INVALID]);
    assert_eq!(rig.probe.calls(), [r#"Some("north")"#, "None"]);
}

#[tokio::test]
async fn a_record_that_is_sent_with_a_context_keeps_it() {
    let rig = observed_rig(1);
    let template = KafkaTemplate::new(&rig.kafka.config()).await.unwrap();
    template
        .send_record(ProducerRecord::new(&rig.topic, "from an outbox").header("traceparent", sent_by(3)))
        .await
        .unwrap();
    assert_eq!(rig.kafka.read(&rig.topic)[0].header("traceparent"), Some(sent_by(3).as_bytes()));
}

#[tokio::test]
async fn each_failed_attempt_has_a_span_and_the_dead_letter_gains_no_context() {
    let rig = observed_rig(1);
    rig.write(&["fail"]);
    let _app = rig.start(rig.listener().attempts(2).handler(scripted)).await;
    rig.commits(1).await;

    let attempts: [_; 2] = spans(&format!("process {}", rig.topic)).await;
    for (span, attempt) in attempts.iter().zip(["1", "2"]) {
        assert_eq!(span.status, Status::error("fail is down"));
        assert_eq!(attribute(span, "error.type").as_deref(), Some("anyhow::Error"));
        assert_eq!(attribute(span, "attempt").as_deref(), Some(attempt));
    }
    assert_eq!(rig.dead_letters()[0].header("traceparent"), None);
}

#[tokio::test]
async fn a_batch_links_to_the_sender_of_each_record() {
    let rig = observed_rig(1);
    rig.kafka.write(
        &rig.topic,
        0,
        (1..=3).map(|span| Record::new("x").with_header("traceparent", sent_by(span))),
    );
    let listener = rig.listener().batch_max(3).batch_wait(std::time::Duration::from_secs(60));
    let _app = rig.start(listener.handler(async |_: Batch<String>| {})).await;

    let [batch] = spans(&format!("process {}", rig.topic)).await;
    assert_eq!(batch.parent_span_id, SpanId::INVALID);
    assert_eq!(
        Vec::from_iter(batch.links.iter().map(|link| link.span_context.span_id())),
        [1, 2, 3].map(SpanId::from)
    );
    assert_eq!(attribute(&batch, "messaging.batch.message_count").as_deref(), Some("3"));
}
