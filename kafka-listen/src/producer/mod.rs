//! Sending records.

mod callbacks;
mod fake;
mod future;
mod hooks;
mod in_flight;
mod nesting;
mod pending;
mod pipeline;
mod pool;
#[cfg(feature = "testing")]
mod probe;
mod reporter;
mod scope;
mod submit;
#[cfg(test)]
mod tests;
mod transaction;
mod transaction_pool;
mod waiting;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

pub use self::fake::SendProbe;
pub use self::future::{Queued, SendAllError, SendFuture, SendResult};
use self::hooks::Hooks;
pub use self::hooks::SendInterceptor;
pub(crate) use self::nesting::enclosing;
use self::pipeline::Owner;
pub(crate) use self::scope::SendScope;
use self::submit::Envelope;
use self::transaction::Membership;
pub(crate) use self::transaction::Transaction;
use self::transaction_pool::TransactionPool;
use crate::codec::{Encode, States, Tombstone};
use crate::config::KafkaConfig;
use crate::error::{Error, Unfinished, Unsent};
use crate::policy::retry::after;
use crate::record::ProducerRecord;
use crate::telemetry::SendTelemetry;

/// Sends records. It is cheap to clone, and its clones share one producer.
///
/// A send takes its place in line when it is called, from any thread, so the order of the calls is the order in the
/// partition. It resolves exactly once, in its future or in its callbacks.
///
/// ```no_run
/// use kafka_listen::prelude::*;
///
/// # async fn demo() -> anyhow::Result<()> {
/// let template = KafkaTemplate::new(&KafkaConfig::load()?).await?;
///
/// let sent = template.send("greetings", "hello").await?;
/// println!("written at offset {}", sent.offset);
///
/// template
///     .send_keyed("greetings", "ann", "hello again")
///     .add_callback(|sent| println!("offset {}", sent.offset), |error| eprintln!("{error}"))
///     .await;
///
/// template.close().await?;
/// # Ok(())
/// # }
/// ```
///
/// When the last clone is dropped, sends that are under way go on in the background. They end with the process, so
/// call [`close`](Self::close) or [`flush`](Self::flush) before it exits. An app does that for its own template.
#[derive(Clone)]
pub struct KafkaTemplate {
    inner: Arc<TemplateInner>,
    /// Set in a handler's template argument.
    scope: Option<SendScope>,
}

/// What clones have in common.
#[derive(Clone)]
struct TemplateInner {
    destination: Destination,
    hooks: Hooks,
    drain_timeout: Duration,
    /// `None` for a fake.
    pool: Option<Arc<TransactionPool>>,
    /// Set if the sends belong to a transaction, whose producer is then the destination.
    transaction: Option<Membership>,
    /// Producers with other settings, by purpose. They close with this one.
    aux_producers: Arc<Mutex<BTreeMap<&'static str, AuxProducer>>>,
}

type AuxProducer = Arc<OnceCell<KafkaTemplate>>;

#[derive(Clone)]
enum Destination {
    Cluster(Arc<Owner>),
    Fake(SendProbe),
}

impl KafkaTemplate {
    /// Connects, and returns once the cluster has answered.
    ///
    /// # Errors
    /// If a setting is wrong, or no broker answers within 10 s.
    pub async fn new(config: &KafkaConfig) -> Result<Self, Error> {
        let owner = Owner::connect(config.producer_settings()?).await?;
        Ok(Self::without_hooks(owner, config).with_telemetry())
    }

    /// Checks the settings, and leaves it to the first send to make a producer.
    pub(crate) async fn on_demand(config: &KafkaConfig) -> Result<Self, Error> {
        Ok(Self::unconnected(config).await?.with_telemetry())
    }

    async fn unconnected(config: &KafkaConfig) -> Result<Self, Error> {
        Ok(Self::without_hooks(Owner::unconnected(config.producer_settings()?).await?, config))
    }

    fn without_hooks(owner: Owner, config: &KafkaConfig) -> Self {
        let pool = Arc::new(TransactionPool::new(owner.0.settings.clone()));
        Self::to(Destination::Cluster(Arc::new(owner)), Some(pool), config.drain_timeout())
    }

    fn with_telemetry(&self) -> Self {
        self.with_hooks(|hooks| hooks.telemetry = Some(SendTelemetry::new()))
    }

    /// A template for unit tests, and a probe to see what it sent. Each send resolves at once.
    ///
    /// It encodes and intercepts as a real one does. A record that names no partition goes to partition 0.
    ///
    /// ```
    /// # use kafka_listen::prelude::*;
    /// let (template, probe) = KafkaTemplate::fake();
    /// template.send("scores", Json([3, 1])).wait().unwrap();
    /// assert_eq!(probe.json_sent_to::<[u8; 2]>("scores"), [[3, 1]]);
    ///
    /// probe.fail_next(SendError::QueueFull);
    /// assert!(template.send("scores", "lost").wait().is_err());
    /// ```
    pub fn fake() -> (Self, SendProbe) {
        let probe = SendProbe::new();
        (Self::to(Destination::Fake(probe.clone()), None, Duration::ZERO), probe)
    }

    /// Sends a value with no key, to any of the topic's partitions.
    #[inline]
    pub fn send(&self, topic: impl AsRef<str>, value: impl Encode) -> SendFuture {
        self.send_keyed(topic, Tombstone, value)
    }

    /// Sends a value to the partition of its key, which is the one that a Java client picks.
    #[inline]
    pub fn send_keyed(&self, topic: impl AsRef<str>, key: impl Encode, value: impl Encode) -> SendFuture {
        self.submit(Envelope::to(topic.as_ref()), &key, &value)
    }

    /// Sends a record, which can also have headers, a partition and a timestamp.
    pub fn send_record<V: Encode, K: Encode>(&self, record: ProducerRecord<V, K>) -> SendFuture {
        let ProducerRecord { topic, partition, timestamp, key, value, headers } = record;
        self.submit(Envelope { topic: &topic, partition, timestamp, headers }, &key, &value)
    }

    /// Sends the records in order, and waits for them all.
    ///
    /// It takes them from the iterator as the queue has room, so there may be any number. Unlike the other sends it
    /// does nothing until it is awaited, and dropping it leaves the records that it has not taken yet unsent.
    ///
    /// # Errors
    /// If any record failed. The rest are sent all the same, and the error has the result of each.
    pub async fn send_all<V: Encode, K: Encode>(
        &self,
        records: impl IntoIterator<Item = ProducerRecord<V, K>>,
    ) -> Result<Vec<SendResult>, SendAllError> {
        let mut sends = Vec::new();
        for send in records.into_iter().map(|record| self.send_record(record)) {
            send.room().await;
            sends.push(send);
        }
        let mut results = Vec::with_capacity(sends.len());
        for send in sends {
            results.push(send.await);
        }
        if results.iter().all(Result::is_ok) {
            Ok(results.into_iter().flatten().collect())
        } else {
            Err(SendAllError { results })
        }
    }

    /// Waits until every send made before this call has resolved and had its callback run. Later ones do not delay it.
    ///
    /// Each failure goes to its own future or callback, not here. A callback that waits for a flush waits for itself.
    pub fn flush(&self) -> impl Future<Output = ()> + Send + use<> {
        let flushed = match &self.inner.destination {
            Destination::Cluster(owner) => Some(owner.0.flush()),
            Destination::Fake(_) => None,
        };
        async move {
            if let Some(flushed) = flushed {
                flushed.await;
            }
        }
    }

    /// Refuses further sends through any clone, and waits up to `drain_timeout` (10 s) for those under way, and
    /// for open transactions. On a transaction's own template it does nothing.
    ///
    /// # Errors
    /// [`Error::Unfinished`] counts the records that were not confirmed, by topic.
    pub async fn close(&self) -> Result<(), Error> {
        let unsent = self.close_by(after(Instant::now(), self.inner.drain_timeout)).await;
        Unfinished { unsent, ..Unfinished::default() }.into_result()
    }

    /// A template on the same producer that asks `partitioner` about each record that names no partition.
    ///
    /// It gets the encoded record and the topic's partition count, and returns `None` to leave the choice to the key.
    /// It runs with the producer locked, at times on one of librdkafka's threads, so it must be quick and must not send.
    ///
    /// ```
    /// # use kafka_listen::prelude::*;
    /// # let (template, _) = KafkaTemplate::fake();
    /// let urgent_last = template.with_partitioner(|record, partitions| {
    ///     record.headers.contains("urgent").then_some(partitions - 1)
    /// });
    /// ```
    #[must_use = "this returns a new template, and leaves this one as it is"]
    pub fn with_partitioner(
        &self,
        partitioner: impl Fn(&ProducerRecord, i32) -> Option<i32> + Send + Sync + 'static,
    ) -> Self {
        self.with_hooks(|hooks| hooks.partitioner = Some(Arc::new(partitioner)))
    }

    /// A template on the same producer that also runs `interceptor`, after those that this one has.
    ///
    /// Give it to [`KafkaApp::with_template`](crate::KafkaApp::with_template) to cover the sends of handlers.
    #[must_use = "this returns a new template, and leaves this one as it is"]
    pub fn with_interceptor(&self, interceptor: impl SendInterceptor) -> Self {
        self.with_hooks(|hooks| {
            let earlier = hooks.interceptors.as_deref().unwrap_or_default().iter().cloned();
            hooks.interceptors =
                Some(earlier.chain([Arc::new(interceptor) as Arc<dyn SendInterceptor>]).collect());
        })
    }

    /// A template whose encoders can read `states`.
    pub(crate) fn with_states(&self, states: States) -> Self {
        self.with_hooks(|hooks| hooks.states = states)
    }

    pub(crate) fn states(&self) -> &States {
        &self.inner.hooks.states
    }

    /// A template whose sends, and those of its clones, can be waited for together.
    pub(crate) fn scoped(&self) -> (Self, SendScope) {
        let scope = SendScope::default();
        (Self { inner: Arc::clone(&self.inner), scope: Some(scope.clone()) }, scope)
    }

    /// A template with a producer of its own and no hooks, which is made at the first call for each `purpose`.
    pub(crate) async fn aux_producer(
        &self,
        purpose: &'static str,
        config: impl FnOnce() -> KafkaConfig,
    ) -> Result<Self, Error> {
        let aux_producer = Arc::clone(self.inner.aux_producers.lock().entry(purpose).or_default());
        aux_producer.get_or_try_init(|| async { Self::unconnected(&config()).await }).await.cloned()
    }

    /// Closes the producer. What has not been confirmed by `deadline` is failed, and is listed.
    pub(crate) async fn close_by(&self, deadline: Instant) -> Vec<Unsent> {
        if self.inner.transaction.is_some() {
            return Vec::new();
        }
        let aux_producers: Vec<Self> = self
            .inner
            .aux_producers
            .lock()
            .values()
            .filter_map(|aux_producer| aux_producer.get().cloned())
            .collect();
        let inners = || aux_producers.iter().chain([self]).map(|template| &template.inner);
        for inner in inners() {
            match &inner.destination {
                Destination::Cluster(owner) => owner.0.begin_close(deadline),
                Destination::Fake(probe) => probe.close(),
            }
        }
        for inner in inners() {
            if let Some(pool) = &inner.pool {
                pool.close_by(deadline).await;
            }
        }
        match &self.inner.destination {
            Destination::Cluster(owner) => owner.0.unsent().await,
            Destination::Fake(_) => Vec::new(),
        }
    }

    fn to(destination: Destination, pool: Option<Arc<TransactionPool>>, drain_timeout: Duration) -> Self {
        Self {
            inner: Arc::new(TemplateInner {
                destination,
                hooks: Hooks::default(),
                drain_timeout,
                pool,
                transaction: None,
                aux_producers: Arc::default(),
            }),
            scope: None,
        }
    }

    fn with_hooks(&self, change: impl FnOnce(&mut Hooks)) -> Self {
        let mut template = self.clone();
        change(&mut Arc::make_mut(&mut template.inner).hooks);
        template
    }
}

impl fmt::Debug for KafkaTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let servers = match &self.inner.destination {
            Destination::Cluster(owner) => owner.0.settings.properties.get("bootstrap.servers"),
            Destination::Fake(_) => None,
        };
        f.debug_tuple("KafkaTemplate").field(&servers.unwrap_or("fake")).finish()
    }
}
