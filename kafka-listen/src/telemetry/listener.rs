//! The metrics and spans of a listener: its handler calls, its partitions, and the records that it gives up on.

use std::fmt::Display;
use std::sync::Arc;

use metrics::{Counter, Gauge, Label, counter, gauge, histogram};
use tracing::Span;
use tracing::field::Empty;

use super::handles::{HandleCache, Meter, TopicMetrics, is_recorded};
use super::spans::{SPAN_LEVEL, SPAN_TARGET, mark_failed, spans_are_wanted};
use super::{context, names};
use crate::health::PartitionHealth;
use crate::record::RawRecord;

/// What became of a record after its last attempt.
#[derive(Clone, Copy)]
pub(crate) enum GivenUp {
    DeadLettered,
    Recovered,
    Skipped,
}

pub(crate) struct ListenerTelemetry {
    id: Arc<str>,
    group: Arc<str>,
    takes_batches: bool,
    metered: bool,
    calls: HandleCache<TopicMetrics<RecordCounters>>,
}

/// The counts of records given to the handler for a first attempt, and for a later one.
struct RecordCounters {
    consumed: Counter,
    retries: Counter,
}

impl ListenerTelemetry {
    pub(crate) fn new(id: &str, group: &str, takes_batches: bool) -> Self {
        names::describe_listeners();
        let unmetered = Self {
            id: id.into(),
            group: group.into(),
            takes_batches,
            metered: false,
            calls: HandleCache::new(),
        };
        Self { metered: is_recorded(&unmetered.in_flight()), ..unmetered }
    }

    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.metered || spans_are_wanted()
    }

    /// Begins a handler call, which has at least one record.
    pub(crate) fn begin_call<'a>(
        &self,
        records: impl Iterator<Item = RawRecord<'a>> + Clone,
        count: usize,
        attempt: u32,
    ) -> CallObservation {
        let first = records.clone().next().expect("a call has a record");
        let topic = first.topic().as_str();
        let span = tracing::span!(
            target: SPAN_TARGET,
            parent: None,
            SPAN_LEVEL,
            "process",
            otel.name = format!("process {topic}"),
            otel.kind = "consumer",
            messaging.system = "kafka",
            messaging.operation.name = "process",
            "messaging.operation.type" = "process",
            messaging.consumer.group.name = &*self.group,
            messaging.destination.name = topic,
            messaging.destination.partition.id = first.partition().to_string(),
            messaging.kafka.offset = first.offset(),
            messaging.batch.message_count = self.takes_batches.then_some(count as i64),
            listener = &*self.id,
            attempt = i64::from(attempt),
            "error.type" = Empty,
            otel.status_code = Empty,
            otel.status_description = Empty,
        );
        match self.takes_batches {
            _ if span.is_disabled() => {}
            true => context::add_links(&span, records.map(RawRecord::headers)),
            false => context::set_parent(&span, first.headers()),
        }
        let meter = self.metered.then(|| {
            let meter = Meter::start(&self.calls, topic, || self.call_metrics(topic));
            let RecordCounters { consumed, retries } = meter.at_start();
            if attempt == 1 { consumed } else { retries }.increment(count as u64);
            meter
        });
        CallObservation { span, meter, error_type: None }
    }

    pub(crate) fn gave_up(&self, topic: &str, how: GivenUp) {
        let name = match how {
            GivenUp::DeadLettered => names::DEAD_LETTERS,
            GivenUp::Recovered => names::RECOVERED,
            GivenUp::Skipped => names::SKIPPED,
        };
        if self.metered {
            counter!(name, self.labels(topic)).increment(1);
        }
    }

    /// Takes the partitions that one consumer held at its last report, and those that it holds now. Both are sorted.
    pub(crate) fn report_partitions(&self, before: &[PartitionHealth], now: &[PartitionHealth]) {
        if !self.metered {
            return;
        }
        let is_among = |all: &[PartitionHealth], one: &PartitionHealth| {
            all.binary_search_by_key(&(&one.topic, one.partition), |held| (&held.topic, held.partition))
                .is_ok()
        };
        // A gauge cannot be removed. Setting it to zero keeps a sum over all instances correct.
        for gone in before.iter().filter(|held| !is_among(now, held)) {
            self.set_gauges(gone, Some(0), 0);
        }
        for held in now {
            self.set_gauges(held, held.lag, held.unsettled);
            // An alert on a counter's growth misses the first increment unless the counter already exists at zero.
            if !is_among(before, held) {
                for name in [names::RETRIES, names::DEAD_LETTERS, names::RECOVERED, names::SKIPPED] {
                    counter!(name, self.labels(&held.topic)).increment(0);
                }
            }
        }
    }

    fn set_gauges(&self, partition: &PartitionHealth, lag: Option<i64>, unsettled: usize) {
        let mut labels = self.labels(&partition.topic);
        labels.push(Label::new(names::PARTITION, partition.partition.to_string()));
        if let Some(lag) = lag {
            gauge!(names::LAG, labels.iter()).set(lag as f64);
        }
        gauge!(names::UNSETTLED, labels).set(unsettled as f64);
    }

    fn call_metrics(&self, topic: &str) -> TopicMetrics<RecordCounters> {
        let mut labels = self.labels(topic);
        let retries = counter!(names::RETRIES, labels.iter());
        labels.extend([names::SYSTEM, Label::from_static_parts(names::OPERATION, "process")]);
        let at_start = RecordCounters { consumed: counter!(names::CONSUMED, labels.iter()), retries };
        let at_end = |labels: &[Label]| (histogram!(names::PROCESS_DURATION, labels.iter()), Counter::noop());
        TopicMetrics::new(self.in_flight(), at_start, at_end, labels)
    }

    fn in_flight(&self) -> Gauge {
        gauge!(names::IN_FLIGHT, Vec::from(self.identity()))
    }

    fn labels(&self, topic: &str) -> Vec<Label> {
        let topic = Label::new(names::TOPIC, Arc::<str>::from(topic));
        self.identity().into_iter().chain([topic]).collect()
    }

    fn identity(&self) -> [Label; 2] {
        [Label::new(names::LISTENER, Arc::clone(&self.id)), Label::new(names::GROUP, Arc::clone(&self.group))]
    }
}

/// One handler call, which ends when this is dropped.
pub(crate) struct CallObservation {
    pub(crate) span: Span,
    meter: Option<Meter<RecordCounters>>,
    error_type: Option<&'static str>,
}

impl CallObservation {
    pub(crate) fn fail(mut self, error_type: &'static str, error: &dyn Display) {
        mark_failed(&self.span, error_type, error);
        self.error_type = Some(error_type);
    }
}

impl Drop for CallObservation {
    fn drop(&mut self) {
        self.meter.iter().for_each(|meter| meter.end(self.error_type));
    }
}
