//! A topic's settings, in the form that its logs and replicas take.

use crate::config::Settings;
use crate::controller::Topic;
use crate::log::LogConfig;
use crate::replica::ReplicaConfig;

#[derive(Debug, Clone, Copy)]
pub(super) struct TopicConfig {
    pub log: LogConfig,
    pub replica: ReplicaConfig,
}

impl TopicConfig {
    pub fn new(topic: &Topic, broker: &Settings, cluster: &Settings) -> Self {
        let log = LogConfig::from_settings(broker, &topic.configs);
        let replica = ReplicaConfig {
            min_isr: topic.min_isr(cluster),
            max_lag_ms: broker.long("replica.lag.time.max.ms"),
        };
        TopicConfig { log, replica }
    }
}
