//! Makes sure that a dead-letter or retry topic is there, and fit for the records of its source.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;

use crate::admin::Admin;
use crate::config::NewTopic;
use crate::error::Error;
use crate::record::TopicName;

/// Kafka's default for `max.message.bytes`.
const USUAL_RECORD_LIMIT: i64 = 1_048_588;

/// More than the failure headers ever take.
const HEADER_ROOM: i64 = 64 << 10;

/// The least time that a retry is kept after it is due.
const RETRY_RETENTION_MS: i64 = 7 * 24 * 3600 * 1000;

pub(super) struct Topics {
    admin: Admin,
    may_create: bool,
    /// The partition counts of those that are known to exist.
    known: Mutex<HashMap<TopicName, i32>>,
    /// Keeps a burst of failures from asking the same thing at once.
    asking: tokio::sync::Mutex<()>,
}

/// A topic for the failures of `source`.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub(super) name: &'a TopicName,
    pub(super) source: &'a TopicName,
    /// Set for a retry topic.
    pub(super) delay: Option<Duration>,
}

impl Topics {
    pub(super) fn new(admin: Admin, may_create: bool) -> Self {
        Self { admin, may_create, known: Mutex::default(), asking: tokio::sync::Mutex::default() }
    }

    /// Creates the topic if it is missing and that is allowed. Returns how many partitions it has.
    pub(super) async fn ensure(&self, target: Target<'_>) -> Result<i32, Error> {
        let known = || self.known.lock().get(target.name).copied();
        if let Some(partitions) = known() {
            return Ok(partitions);
        }
        let _asking = self.asking.lock().await;
        if let Some(partitions) = known() {
            return Ok(partitions);
        }
        let found = self.admin.describe(&[target.name.clone(), target.source.clone()]).await?;
        let partitions = match (found.get(target.name), found.get(target.source)) {
            (Some(existing), _) => existing.partitions,
            (None, _) if !self.may_create => {
                let action =
                    format!("use topic `{}` for the failed records of `{}`", target.name, target.source);
                return Err(Error::Admin {
                    action,
                    reason: "it does not exist, and `create_topics` is false".to_owned(),
                    retriable: false,
                });
            }
            (None, source) => {
                let partitions = source.map_or(1, |source| source.partitions);
                self.create(target, partitions, source.map(|source| source.replicas)).await?;
                partitions
            }
        };
        self.known.lock().insert(target.name.clone(), partitions);
        Ok(partitions)
    }

    /// Has the next `ensure` look again.
    pub(super) fn forget(&self, name: &TopicName) {
        self.known.lock().remove(name);
    }

    async fn create(&self, target: Target<'_>, partitions: i32, replicas: Option<i32>) -> Result<(), Error> {
        // Compaction would drop one failure of a key for the next, and refuses a record that has none.
        let plain = NewTopic::new(target.name).partitions(partitions).config("cleanup.policy", "delete");

        // A service may well lack the right to read these, and Kafka's defaults are then the best guess.
        let settings = self.admin.topic_settings(target.source).await?;
        let setting = |name: &str| settings.get(name).and_then(|value| value.parse::<i64>().ok());
        let record_limit = setting("max.message.bytes").unwrap_or(0).max(USUAL_RECORD_LIMIT) + HEADER_ROOM;
        let mut fitted = NewTopic { replicas, ..plain.clone() }
            .config("max.message.bytes", record_limit.min(i32::MAX.into()));
        if let Some(delay) = target.delay {
            let delay = delay.as_millis().try_into().unwrap_or(i64::MAX);
            let kept = setting("retention.ms").unwrap_or(0);
            fitted = fitted.config(
                "retention.ms",
                if kept < 0 { -1 } else { kept.max(RETRY_RETENTION_MS).saturating_add(delay) },
            );
        }

        let error = match self.admin.create(&[fitted]).await {
            Err(error @ Error::Admin { retriable: false, .. }) => error,
            result => return result,
        };
        // A cluster with a policy on topics may take nothing but its own defaults.
        self.admin.create(&[plain]).await?;
        tracing::warn!(topic = %target.name, %error, "created with the cluster's defaults, since those of its source were refused");
        Ok(())
    }
}
