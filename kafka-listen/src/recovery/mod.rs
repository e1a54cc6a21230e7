//! Copies a record that has failed to a retry topic or to the dead-letter topic. The dispatcher decides when.

mod durability;
mod headers;
#[cfg(feature = "cli")]
mod letter;
mod replay;
mod topics;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use self::headers::{Detail, NextAttempt, RecordOrigin};
pub(crate) use self::headers::{attempts_made, due};
#[cfg(feature = "cli")]
pub(crate) use self::letter::Letter;
use self::topics::{FailureTopic, FailureTopics, KnownTopic};
use crate::admin::Admin;
use crate::config::{KafkaConfig, LARGEST_RECORD, ListenerSettings};
use crate::error::{Error, SendError};
use crate::handler::Failure;
use crate::producer::{KafkaTemplate, SendFuture, Transaction};
use crate::record::{Headers, ProducerRecord, RawRecord, TopicName};

pub(crate) enum Copied {
    /// The broker has confirmed the copy. A transactional listener gets the open transaction that holds it.
    Confirmed(Option<Transaction>),
    /// The copy has its place in line. Pass it to [`Recovery::confirmed`].
    Sent(SentCopy),
}

pub(crate) struct SentCopy {
    topic: TopicName,
    sending: SendFuture,
}

type CopyResult = Result<Copied, Error>;

/// Writes one listener's failed records to its retry and dead-letter topics.
pub(crate) struct Recovery {
    settings: ListenerSettings,
    config: Arc<KafkaConfig>,
    topics: FailureTopics,
    /// The app's template. Copies go through its auxiliary producers.
    template: KafkaTemplate,
}

impl Recovery {
    pub(crate) fn new(
        template: KafkaTemplate,
        admin: Admin,
        config: Arc<KafkaConfig>,
        settings: &ListenerSettings,
    ) -> Self {
        let topics = FailureTopics::new(admin, config.creates_topics());
        Self { settings: settings.clone(), config, topics, template }
    }

    /// Whether a record on one of our retry topics belongs to this group. Two group names can map to one topic name.
    pub(crate) fn is_our_retry(&self, record: RawRecord<'_>) -> bool {
        headers::group(record).is_none_or(|group| group == self.settings.group.as_bytes())
    }

    /// Whether a record is another group's dead letter that has been replayed. This group has already had the original.
    #[inline]
    pub(crate) fn is_replay_for_another(&self, record: RawRecord<'_>) -> bool {
        !record.headers().is_empty()
            && replay::addressee(record).is_some_and(|group| group != self.settings.group.as_bytes())
    }

    /// Creates the retry topics of `source`. With `create_topics` off, checks that they and any dead-letter topic exist.
    pub(crate) async fn prepare(&self, source: &TopicName, dead_letters: bool) -> Result<(), Error> {
        if let Some(shared) = &self.settings.dead_letter {
            self.topics.add_source(shared, source);
        }
        for (hop, delay) in self.settings.retry_topics.iter().enumerate() {
            let name = self.settings.retry_topic(source, hop);
            self.topics.forget(&name);
            self.topics
                .ensure(FailureTopic { name: &name, source, read_from: source, delay: Some(*delay) })
                .await?;
        }
        if dead_letters && !self.config.creates_topics() {
            let name = self.settings.dead_letter_topic(source);
            self.topics.ensure(FailureTopic { name: &name, source, read_from: source, delay: None }).await?;
        }
        Ok(())
    }

    /// Copies `record` to the `hop`-th retry topic. Unless it `may_run_ahead`, it waits for a broker to confirm that.
    pub(crate) async fn retry(
        &self,
        record: RawRecord<'_>,
        hop: usize,
        attempts_made: u32,
        failure: &Failure,
        may_run_ahead: bool,
    ) -> CopyResult {
        let (origin, delay, now) =
            (RecordOrigin::of(record, hop > 0), self.settings.retry_topics[hop], SystemTime::now());
        let next = NextAttempt {
            attempt: attempts_made.saturating_add(1),
            due: now.checked_add(delay.min(self.settings.max_retry_delay)).unwrap_or(now),
        };
        let topic = self.settings.retry_topic(&origin.topic, hop);
        let headers = |detail| origin.retry_headers(&self.settings.group, failure, next, detail);
        self.publish(record, &origin, &topic, Some(delay), headers, may_run_ahead).await
    }

    /// Copies `record`, which has been through `hops` retry topics, to the dead-letter topic of its original topic.
    pub(crate) async fn dead_letter(
        &self,
        record: RawRecord<'_>,
        hops: usize,
        failure: &Failure,
        may_run_ahead: bool,
    ) -> CopyResult {
        let origin = RecordOrigin::of(record, hops > 0);
        let topic = self.settings.dead_letter_topic(&origin.topic);
        let headers = |detail| origin.dead_letter_headers(&self.settings.group, failure, detail);
        self.publish(record, &origin, &topic, None, headers, may_run_ahead).await
    }

    pub(crate) async fn confirmed(&self, SentCopy { topic, sending }: SentCopy) -> Result<(), SendError> {
        sending.await.map(drop).inspect_err(|_| self.topics.forget(&topic))
    }

    async fn publish(
        &self,
        record: RawRecord<'_>,
        origin: &RecordOrigin,
        topic: &TopicName,
        delay: Option<Duration>,
        headers: impl Fn(Detail) -> Headers,
        may_run_ahead: bool,
    ) -> CopyResult {
        let target = FailureTopic { name: topic, source: &origin.topic, read_from: record.topic(), delay };
        let KnownTopic { partitions, largest_copy } = self.topics.ensure(target).await?;
        let mut partition = Some(origin.partition).filter(|partition| (0..partitions).contains(partition));
        let bare = ProducerRecord::new(topic, record.value()).key(record.key());
        let copy = |partition, detail| ProducerRecord { partition, headers: headers(detail), ..bare.clone() };

        let template = self.template.aux_producer("copies", || copy_config(&self.config)).await?;
        let full = copy(partition, Detail::Full);
        let size = size_of_copy(&full);
        // A copy that needs a second try below would be overtaken, so later ones follow only a copy that is sure to fit.
        if may_run_ahead && size <= largest_copy {
            let sending = template.send_record(full);
            sending.room().await;
            return Ok(Copied::Sent(SentCopy { topic: topic.clone(), sending }));
        }
        let mut result = self.send(&template, full).await;
        if result.is_ok() && !self.settings.transactional {
            self.topics.note_copy(target, size);
        }
        if matches!(result, Err(Error::Send(SendError::UnknownPartition { .. }))) {
            // The producer has not heard yet that the topic has grown.
            partition = None;
            result = self.send(&template, copy(partition, Detail::Full)).await;
        }
        for detail in [Detail::Full, Detail::Brief, Detail::Origin, Detail::Least] {
            if matches!(result, Err(Error::Send(SendError::TooLarge { .. }))) {
                let template =
                    self.template.aux_producer("large copies", || large_copy_config(&self.config)).await?;
                result = self.send(&template, copy(partition, detail)).await;
            }
        }
        // The topic may have been deleted or changed since it was last described.
        result.inspect_err(|_| self.topics.forget(topic))
    }

    async fn send(
        &self,
        template: &KafkaTemplate,
        copy: ProducerRecord<Option<&[u8]>, Option<&[u8]>>,
    ) -> CopyResult {
        let transaction = if self.settings.transactional { Some(template.begin().await?) } else { None };
        let template = transaction.as_ref().map_or_else(|| template.clone(), Transaction::template);
        template.send_record(copy).await?;
        Ok(Copied::Confirmed(transaction))
    }
}

fn size_of_copy(copy: &ProducerRecord<Option<&[u8]>, Option<&[u8]>>) -> usize {
    let headers = copy.headers.iter().flat_map(|(name, value)| [Some(name), value]);
    headers.chain([copy.key, copy.value]).flatten().map(<[u8]>::len).sum()
}

/// The producer settings for copies. A record is settled once its copy is stored, so the user's weaker settings do not apply.
pub(crate) fn copy_config(config: &KafkaConfig) -> KafkaConfig {
    config
        .clone()
        .set("acks", "all")
        .set("linger.ms", 0)
        .set("producer.message.max.bytes", LARGEST_RECORD)
        // An auto-created topic would have too few partitions and too low a size limit. A send to a missing topic
        // fails quickly instead, and the next try creates the topic.
        .set("producer.allow.auto.create.topics", false)
        .set("producer.topic.metadata.propagation.max.ms", 2_000)
}

/// The producer settings for a copy that the broker found too large. The original may have been compressed.
pub(crate) fn large_copy_config(config: &KafkaConfig) -> KafkaConfig {
    copy_config(config).set("compression.type", "zstd").set("compression.level", -1)
}
