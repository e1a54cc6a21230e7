//! Request and reply, with Spring Kafka's headers.

mod reader;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use self::reader::{CorrelationId, Replies};
use crate::admin::{Admin, OffsetSpec};
use crate::client::unique_number;
use crate::codec::{Decode, DecodeContext, DecodeError, Encode, Part};
use crate::config::{KafkaConfig, NewTopic};
use crate::error::{Error, SendError};
use crate::producer::KafkaTemplate;
use crate::record::{
    CORRELATION_ID, ConsumerRecord, ProducerRecord, REPLY_PARTITION, REPLY_TOPIC, TopicName, TopicPartition,
};

/// Spring's default.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

/// Sends requests, and waits for their replies. It is cheap to clone.
///
/// Any number of instances may share one reply topic: each reads all of it, outside any group, and picks out its own.
///
/// ```no_run
/// use kafka_listen::{Requester, prelude::*};
///
/// # async fn demo() -> anyhow::Result<()> {
/// let requester = Requester::new(&KafkaConfig::load()?, "price-replies").await?;
/// let Json(cents): Json<u64> = requester.request("price-requests", "sku-42").await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Requester {
    template: KafkaTemplate,
    timeout: Duration,
    inner: Arc<RequesterInner>,
}

struct RequesterInner {
    topic: TopicName,
    /// The partition count at the start. Partitions that are added later are not read.
    partitions: i32,
    replies: Arc<Replies>,
    /// The first half of each correlation id. The count of requests is the second.
    instance: u64,
    requests: AtomicU64,
}

impl RequesterInner {
    async fn start(config: &KafkaConfig, topic: TopicName) -> Result<Arc<Self>, Error> {
        let admin = Admin::connect(config).await?;
        let partitions = admin.partitions_of(&NewTopic::new(&topic), config.creates_topics()).await?;
        let names: Vec<_> = (0..partitions).map(|partition| TopicPartition::new(&topic, partition)).collect();
        // The start offsets are fixed before any request is sent, so no reply can land before them.
        let ends = admin.offsets(&names, OffsetSpec::Latest);
        let replies = Replies::start(config.reply_properties(names.len())?, ends).await?;
        Ok(Arc::new(Self {
            topic,
            partitions,
            replies,
            instance: unique_number(),
            requests: AtomicU64::new(0),
        }))
    }
}

/// Why a request has no reply.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    /// The request was not confirmed.
    #[error(transparent)]
    Send(#[from] SendError),

    /// No reply came in time. The request may have been handled, or may be yet.
    #[error("no reply from `{topic}` within {timeout:?}{}", cause.as_ref().map(|cause| format!("; the last error in reading replies: {cause}")).unwrap_or_default())]
    TimedOut {
        /// Where the request went.
        topic: TopicName,
        /// How long it was given.
        timeout: Duration,
        /// The error in reading the reply topic, if there has been one since it was last read.
        cause: Option<String>,
    },

    /// The reply is not of the type that was asked for.
    #[error("the reply is wrong: {0}")]
    Decode(#[from] DecodeError),
}

impl Requester {
    /// Connects, and starts to read `reply_topic` at its end. The topic is created unless `create_topics` is false.
    ///
    /// # Errors
    /// If a setting is wrong, no broker answers within 10 s, or the topic is missing and cannot be created.
    pub async fn new(config: &KafkaConfig, reply_topic: impl Into<TopicName>) -> Result<Self, Error> {
        let (template, inner) =
            tokio::try_join!(KafkaTemplate::new(config), RequesterInner::start(config, reply_topic.into()))?;
        Ok(Self { template, timeout: DEFAULT_TIMEOUT, inner })
    }

    /// Like [`new`](Self::new), and sends through `template`. An app's template also lends its state to the codecs.
    pub async fn with_template(
        template: KafkaTemplate,
        config: &KafkaConfig,
        reply_topic: impl Into<TopicName>,
    ) -> Result<Self, Error> {
        Ok(Self {
            template,
            timeout: DEFAULT_TIMEOUT,
            inner: RequesterInner::start(config, reply_topic.into()).await?,
        })
    }

    /// A requester on the same connections whose requests wait this long, from the send to the reply. The default is 5 s.
    #[must_use = "this returns a new requester, and leaves this one as it is"]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Sends `value` to `topic`, and returns the value of the first reply.
    pub async fn request<Reply: Decode>(
        &self,
        topic: impl AsRef<str>,
        value: impl Encode,
    ) -> Result<Reply, RequestError> {
        let record = ProducerRecord::new(topic.as_ref(), value);
        self.request_record(record).await.map(ConsumerRecord::into_value)
    }

    /// Sends a record, which can also have a key and headers, and returns the whole of the first reply.
    pub async fn request_record<Reply: Decode>(
        &self,
        mut record: ProducerRecord<impl Encode, impl Encode>,
    ) -> Result<ConsumerRecord<Reply>, RequestError> {
        let RequesterInner { topic: reply_topic, partitions, replies, instance, requests } = &*self.inner;
        let id: CorrelationId =
            (u128::from(*instance) << 64 | u128::from(requests.fetch_add(1, Relaxed))).to_be_bytes();
        record.headers.insert(CORRELATION_ID, id);
        record.headers.insert(REPLY_TOPIC, reply_topic.as_str());
        // Naming a partition keeps the reply off partitions that were added later, which this requester does not read.
        record.headers.insert(REPLY_PARTITION, fastrand::i32(0..*partitions).to_be_bytes());

        let (mut claim, topic) = (replies.claim(id), record.topic.clone());
        let sent = self.template.send_record(record);
        let answered = async {
            tokio::select! {
                biased;
                reply = &mut claim.reply => Ok(reply.expect("only the claim's own end withdraws it")),
                Err(error) = sent => Err(error),
            }
        };
        let timed_out = |_| RequestError::TimedOut { topic, timeout: self.timeout, cause: replies.error() };
        let reply = tokio::time::timeout(self.timeout, answered).await.map_err(timed_out)??;
        let (reply, states) = (reply.get(0), self.template.states());
        let value = DecodeContext::of(reply, Part::Value, &states).decode(reply.value()).await?;
        Ok(ConsumerRecord::decoded(reply, value))
    }
}

impl fmt::Debug for Requester {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Requester")
            .field("reply_topic", &self.inner.topic)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
