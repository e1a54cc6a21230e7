//! Caches the handles of each topic's metrics, since looking them up takes longer than a quick handler call.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::{Counter, Gauge, Histogram, Label};
use parking_lot::RwLock;

/// How long a handle is used. A recorder may expire a series that is idle, and then ignores its old handles.
const LIFETIME: Duration = Duration::from_secs(1);

/// Looks up the histogram and the counter that the end of an operation updates.
type EndLookup = fn(&[Label]) -> (Histogram, Counter);

/// The handles for one kind of operation on one topic. `AtStart` holds any that are updated when an operation starts.
pub(super) struct TopicMetrics<AtStart> {
    in_flight: Gauge,
    at_start: AtStart,
    at_success: (Histogram, Counter),
    look_up: EndLookup,
    labels: Vec<Label>,
}

impl<AtStart> TopicMetrics<AtStart> {
    pub(super) fn new(in_flight: Gauge, at_start: AtStart, look_up: EndLookup, labels: Vec<Label>) -> Self {
        Self { in_flight, at_start, at_success: look_up(&labels), look_up, labels }
    }
}

/// Measures one operation, which counts as in flight until this meter or one of its clones is ended.
#[derive(Clone)]
pub(super) struct Meter<AtStart> {
    metrics: Arc<TopicMetrics<AtStart>>,
    began: Instant,
}

impl<AtStart> Meter<AtStart> {
    #[inline]
    pub(super) fn start(
        cache: &HandleCache<TopicMetrics<AtStart>>,
        topic: &str,
        look_up: impl FnOnce() -> TopicMetrics<AtStart>,
    ) -> Self {
        let began = Instant::now();
        let metrics = cache.get(topic, began, look_up);
        metrics.in_flight.increment(1);
        Self { metrics, began }
    }

    pub(super) fn at_start(&self) -> &AtStart {
        &self.metrics.at_start
    }

    /// A failure has one more label, and a slow operation's handles may have expired, so both need a fresh lookup.
    pub(super) fn end(&self, error_type: Option<&'static str>) {
        let (metrics, took) = (&self.metrics, self.began.elapsed());
        let (duration, count) = if error_type.is_none() && took < LIFETIME {
            &metrics.at_success
        } else {
            let error = error_type.map(|name| Label::from_static_parts("error.type", name));
            &(metrics.look_up)(&Vec::from_iter(metrics.labels.iter().cloned().chain(error)))
        };
        duration.record(took);
        count.increment(1);
        metrics.in_flight.decrement(1);
    }
}

pub(super) struct HandleCache<T>(RwLock<CachedHandles<T>>);

struct CachedHandles<T> {
    by_topic: BTreeMap<Box<str>, Arc<T>>,
    /// All the handles expire together, which also drops those of topics that are no longer in use.
    until: Option<Instant>,
}

impl<T> HandleCache<T> {
    pub(super) const fn new() -> Self {
        Self(RwLock::new(CachedHandles { by_topic: BTreeMap::new(), until: None }))
    }

    #[inline]
    fn get(&self, topic: &str, now: Instant, look_up: impl FnOnce() -> T) -> Arc<T> {
        let cached = self.0.read();
        if let Some(handles) = cached.by_topic.get(topic).filter(|_| Some(now) < cached.until) {
            return Arc::clone(handles);
        }
        drop(cached);
        let handles = Arc::new(look_up());
        let mut cached = self.0.write();
        if Some(now) >= cached.until {
            *cached = CachedHandles { by_topic: BTreeMap::new(), until: Some(now + LIFETIME) };
        }
        cached.by_topic.insert(topic.into(), Arc::clone(&handles));
        handles
    }
}

/// Whether a recorder takes this gauge. The `metrics` crate cannot be asked, but it converts a value only for a recorder.
pub(super) fn is_recorded(gauge: &Gauge) -> bool {
    struct ConversionProbe<'a>(&'a Cell<bool>);

    impl metrics::IntoF64 for ConversionProbe<'_> {
        fn into_f64(self) -> f64 {
            self.0.set(true);
            0.0
        }
    }

    let converted = Cell::new(false);
    gauge.increment(ConversionProbe(&converted));
    converted.get()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_a_recorder_nothing_is_measured() {
        assert!(!is_recorded(&Gauge::noop()));
    }

    #[test]
    fn handles_are_cached_for_each_topic_and_only_for_their_lifetime() {
        let (handles, start) = (HandleCache::new(), Instant::now());
        let soon = start + LIFETIME / 2;
        assert_eq!([*handles.get("a", start, || 1), *handles.get("b", soon, || 2)], [1, 2]);
        assert_eq!([*handles.get("a", soon, || 3), *handles.get("b", soon, || 4)], [1, 2]);

        assert_eq!(*handles.get("a", start + LIFETIME, || 5), 5);
        assert_eq!(handles.0.read().by_topic.len(), 1);
    }
}
