//! A configuration that suits a cluster in the same process, where waiting saves nothing.

use std::sync::Arc;

use super::KafkaConfig;
pub(crate) use super::defaults::TEST_HEARTBEAT_MS;
use super::observer::Observer;

/// The waits of librdkafka that a test would notice, in milliseconds.
const SHORT_WAITS: [(&str, u32); 4] = [
    // A consumer that is closing, or has a new partition, waits for its long poll to end.
    ("fetch.wait.max.ms", 10),
    ("fetch.error.backoff.ms", 10),
    ("retry.backoff.ms", 5),
    ("reconnect.backoff.ms", 2),
];

impl KafkaConfig {
    /// Points every client at `servers`, shows it to `observer`, and shortens the waits that have not been set.
    pub(crate) fn test_defaults(mut self, servers: &str, observer: &Arc<Observer>) -> Self {
        let of_listeners = self.overrides.iter_mut().map(|layer| &mut layer.options.properties);
        let narrower = [&mut self.producer, &mut self.consumer, &mut self.listener_defaults.properties];
        narrower
            .into_iter()
            .chain(of_listeners)
            .for_each(|properties| properties.remove("bootstrap.servers"));
        for (name, millis) in SHORT_WAITS {
            self.common.set_default(name, millis);
        }
        // Setting `heartbeat.interval.ms` here would rule out `group.protocol=consumer`.
        self.common.has_test_defaults = true;
        self.common.observer = Some(Arc::clone(observer));
        self.set("bootstrap.servers", servers)
    }

    pub(crate) fn observer(&self) -> Option<Arc<Observer>> {
        self.common.observer.clone()
    }
}
