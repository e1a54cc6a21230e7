//! Copies a record that has failed to a retry topic or to the dead-letter topic. The container decides when.

mod durability;
mod headers;
#[cfg(feature = "cli")]
mod letter;
mod replay;
mod topics;

use std::sync::Arc;
use std::time::SystemTime;

use self::headers::{Detail, Next, Origin};
pub(crate) use self::headers::{attempts_made, due};
#[cfg(feature = "cli")]
pub(crate) use self::letter::Letter;
use self::topics::{Target, Topics};
use crate::admin::Admin;
use crate::config::{KafkaConfig, LARGEST_RECORD, ListenerSettings};
use crate::error::{Error, SendError};
use crate::handler::Failure;
use crate::producer::{KafkaTemplate, Transaction};
use crate::record::{Headers, ProducerRecord, RawRecord, TopicName};

/// A copy has been confirmed. For a transactional listener it is in this transaction, which is still open.
type Copied = Result<Option<Transaction>, Error>;

/// One listener's way to its retry and dead-letter topics.
pub(crate) struct Recovery {
    settings: ListenerSettings,
    config: Arc<KafkaConfig>,
    topics: Topics,
    /// The app's. Copies go through its auxiliary producers.
    template: KafkaTemplate,
}

impl Recovery {
    pub(crate) fn new(
        template: KafkaTemplate,
        admin: Admin,
        config: Arc<KafkaConfig>,
        settings: &ListenerSettings,
    ) -> Self {
        let topics = Topics::new(admin, config.creates_topics());
        Self { settings: settings.clone(), config, topics, template }
    }

    /// Whether a record on one of our retry topics is this group's. Two groups' names can come to one topic name.
    pub(crate) fn is_our_retry(&self, record: RawRecord<'_>) -> bool {
        headers::group(record).is_none_or(|group| group == self.settings.group.as_bytes())
    }

    /// Whether a record is a dead letter of another group's that has been put back. This group has had the original.
    #[inline]
    pub(crate) fn is_replay_for_another(&self, record: RawRecord<'_>) -> bool {
        !record.headers().is_empty()
            && replay::addressee(record).is_some_and(|group| group != self.settings.group.as_bytes())
    }

    /// Creates the retry topics of `source`. With creation off it checks them, and the dead-letter topic if one is used.
    pub(crate) async fn prepare(&self, source: &TopicName, dead_letters: bool) -> Result<(), Error> {
        if let Some(shared) = &self.settings.dead_letter {
            self.topics.add_source(shared, source);
        }
        for (hop, delay) in self.settings.retry_topics.iter().enumerate() {
            let name = self.settings.retry_topic(source, hop);
            self.topics.forget(&name);
            self.topics
                .ensure(Target { name: &name, source, read_from: source, delay: Some(*delay) })
                .await?;
        }
        if dead_letters && !self.config.creates_topics() {
            let name = self.settings.dead_letter_topic(source);
            self.topics.ensure(Target { name: &name, source, read_from: source, delay: None }).await?;
        }
        Ok(())
    }

    /// Copies `record` to the `hop`-th retry topic, and resolves when a broker has confirmed that.
    pub(crate) async fn retry(
        &self,
        record: RawRecord<'_>,
        hop: usize,
        attempts_made: u32,
        failure: &Failure,
    ) -> Copied {
        let (origin, delay, now) =
            (Origin::of(record, hop > 0), self.settings.retry_topics[hop], SystemTime::now());
        let next = Next {
            attempt: attempts_made.saturating_add(1),
            due: now.checked_add(delay.min(self.settings.max_retry_delay)).unwrap_or(now),
        };
        let target = Target {
            name: &self.settings.retry_topic(&origin.topic, hop),
            source: &origin.topic,
            read_from: record.topic(),
            delay: Some(delay),
        };
        let headers = |detail| origin.retry_headers(&self.settings.group, failure, next, detail);
        self.publish(record, origin.partition, target, headers).await
    }

    /// Copies `record`, which has been through `hops` retry topics, to the dead-letter topic of its first topic.
    pub(crate) async fn dead_letter(&self, record: RawRecord<'_>, hops: usize, failure: &Failure) -> Copied {
        let origin = Origin::of(record, hops > 0);
        let target = Target {
            name: &self.settings.dead_letter_topic(&origin.topic),
            source: &origin.topic,
            read_from: record.topic(),
            delay: None,
        };
        let headers = |detail| origin.dead_letter_headers(&self.settings.group, failure, detail);
        self.publish(record, origin.partition, target, headers).await
    }

    async fn publish(
        &self,
        record: RawRecord<'_>,
        partition: i32,
        target: Target<'_>,
        headers: impl Fn(Detail) -> Headers,
    ) -> Copied {
        let partitions = self.topics.ensure(target).await?;
        let (key, value) = (record.key(), record.value());
        let partition = Some(partition).filter(|partition| (0..partitions).contains(partition));
        let copy = |partition, detail| ProducerRecord {
            topic: target.name.clone(),
            partition,
            timestamp: None,
            key,
            value,
            headers: headers(detail),
        };

        let template = self.template.aux_producer("copies", || copying_config(&self.config)).await?;
        let (mut result, mut partition) =
            (self.send(&template, copy(partition, Detail::Full)).await, partition);
        if matches!(result, Err(Error::Send(SendError::UnknownPartition { .. }))) {
            // The producer has not heard yet that the topic has grown.
            partition = None;
            result = self.send(&template, copy(partition, Detail::Full)).await;
        }
        for detail in [Detail::Full, Detail::Brief, Detail::Origin, Detail::Least] {
            if matches!(result, Err(Error::Send(SendError::TooLarge { .. }))) {
                let template =
                    self.template.aux_producer("large copies", || squeezing_config(&self.config)).await?;
                result = self.send(&template, copy(partition, detail)).await;
            }
        }
        // The topic may have been deleted or changed since it was last looked at.
        result.inspect_err(|_| self.topics.forget(target.name))
    }

    async fn send(
        &self,
        template: &KafkaTemplate,
        copy: ProducerRecord<Option<&[u8]>, Option<&[u8]>>,
    ) -> Copied {
        let transaction = if self.settings.transactional { Some(template.begin().await?) } else { None };
        transaction
            .as_ref()
            .map_or_else(|| template.clone(), Transaction::template)
            .send_record(copy)
            .await?;
        Ok(transaction)
    }
}

/// The record is settled on the strength of its copy, so nothing that the user has loosened applies.
pub(crate) fn copying_config(config: &KafkaConfig) -> KafkaConfig {
    config
        .clone()
        .set("acks", "all")
        .set("linger.ms", 0)
        .set("producer.message.max.bytes", LARGEST_RECORD)
        // A topic that the broker makes would have neither the partitions nor the room. A missing one is
        // reported soon, and made at the next try.
        .set("producer.allow.auto.create.topics", false)
        .set("producer.topic.metadata.propagation.max.ms", 2_000)
}

/// For a copy that the broker found too large: the record may have come compressed, or its batch was to blame.
pub(crate) fn squeezing_config(config: &KafkaConfig) -> KafkaConfig {
    copying_config(config)
        .set("compression.type", "zstd")
        .set("compression.level", -1)
        .set("batch.num.messages", 1)
}
