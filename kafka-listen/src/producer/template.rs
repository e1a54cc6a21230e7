//! `KafkaTemplate`, and the first steps of a send: encode, intercept and check the record.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::fake::SendProbe;
use super::future::{SendAllError, SendFuture};
use super::hooks::{SendInterceptor, SendWatchers, UserHooks};
use super::pipeline::{Factory, Pipeline, PipelineOwner};
use super::scope::{ScopedSends, SendScope};
use super::states::TemplateStates;
use super::transaction::TxnState;
use super::transaction_pool::TransactionPool;
use crate::client::producer::{Outgoing, SendResult};
use crate::client::producer_factory;
use crate::client::thread::on_thread;
use crate::codec::{Encode, EncodeContext, Part, States, Tombstone};
use crate::config::KafkaConfig;
use crate::error::{Error, SendError, Unfinished, Unsent};
use crate::policy::retry::after;
use crate::record::{Headers, ProducerRecord};
use crate::telemetry::SendTelemetry;

/// A thread keeps its encoding buffers unless they have grown beyond this.
const LARGEST_KEPT_BUFFER: usize = 1 << 20;

thread_local! {
    /// For a key and a value. They are taken out while in use, so an encoder may itself send.
    static BUFFERS: Cell<[Vec<u8>; 2]> = const { Cell::new([Vec::new(), Vec::new()]) };
}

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
    pub(super) inner: Arc<TemplateInner>,
    /// Set in a handler's template argument.
    pub(super) scope: Option<SendScope>,
}

/// What clones have in common.
#[derive(Clone)]
pub(super) struct TemplateInner {
    pub(super) destination: Destination,
    states: Arc<TemplateStates>,
    hooks: Option<Arc<UserHooks>>,
    telemetry: Option<SendTelemetry>,
    drain_timeout: Duration,
    /// Set if the sends belong to a transaction, whose producer is then the destination.
    pub(super) transaction: Option<Arc<Mutex<TxnState>>>,
    /// Producers with other settings, by purpose. They close with this one.
    aux_producers: Arc<Mutex<BTreeMap<&'static str, AuxProducer>>>,
}

type AuxProducer = Arc<OnceCell<KafkaTemplate>>;

#[derive(Clone)]
pub(super) enum Destination {
    Cluster(Arc<PipelineOwner>, Arc<TransactionPool>),
    Fake(SendProbe),
}

impl KafkaTemplate {
    /// Connects, and returns once the cluster has answered.
    ///
    /// # Errors
    /// If a setting is wrong, or no broker answers within 10 s.
    pub async fn new(config: &KafkaConfig) -> Result<Self, Error> {
        Ok(Self::open(producer_factory(), config, Pipeline::connect).await?.with_telemetry())
    }

    /// Checks the settings, and leaves it to the first send to make a producer.
    pub(crate) async fn on_demand(config: &KafkaConfig) -> Result<Self, Error> {
        Ok(Self::open(producer_factory(), config, Pipeline::check).await?.with_telemetry())
    }

    /// Makes a pipeline, and runs `prepare` on it on a thread that may block.
    pub(super) async fn open(
        factory: Factory,
        config: &KafkaConfig,
        prepare: fn(&Arc<Pipeline>) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let settings = config.producer_settings()?;
        let pool = Arc::new(TransactionPool::new(Arc::clone(&factory), settings.clone()));
        let owner = PipelineOwner::new(factory, settings, tokio::runtime::Handle::try_current().ok());
        let owner = on_thread(move |_| prepare(&owner.0).map(|()| owner)).await?;
        Ok(Self::to(Destination::Cluster(Arc::new(owner), pool), config.drain_timeout()))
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
        (Self::to(Destination::Fake(probe.clone()), Duration::ZERO), probe)
    }

    /// Sends a value with no key, to any of the topic's partitions.
    #[inline]
    pub fn send(&self, topic: impl AsRef<str>, value: impl Encode) -> SendFuture {
        self.send_keyed(topic, Tombstone, value)
    }

    /// Sends a value to the partition of its key, which is the one that a Java client picks.
    #[inline]
    pub fn send_keyed(&self, topic: impl AsRef<str>, key: impl Encode, value: impl Encode) -> SendFuture {
        self.submit(topic.as_ref(), None, None, Headers::new(), &key, &value)
    }

    /// Sends a record, which can also have headers, a partition and a timestamp.
    pub fn send_record<V: Encode, K: Encode>(&self, record: ProducerRecord<V, K>) -> SendFuture {
        let ProducerRecord { topic, partition, timestamp, key, value, headers } = record;
        self.submit(&topic, partition, timestamp, headers, &key, &value)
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
        let flushed = self.pipeline().and_then(|pipeline| pipeline.flush());
        async move {
            if let Some(flushed) = flushed {
                let _ = flushed.await;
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
    /// It runs with the producer locked, at times on one of the client's threads, so it must be quick and must not send.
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
        self.with_hooks(|hooks| hooks.interceptors.push(Arc::new(interceptor)))
    }

    /// A template on the same producer whose encoders get `state` from [`EncodeContext::state`].
    ///
    /// It takes the place of any state of the same type that this template or an app has.
    #[must_use = "this returns a new template, and leaves this one as it is"]
    pub fn with_state<T: Clone + Send + Sync + 'static>(&self, state: T) -> Self {
        self.with(|inner| inner.states = Arc::new(inner.states.and(state)))
    }

    /// The copy for an app that adopts this template. While the copy exists, this one's clones see `states` too.
    pub(crate) fn with_states(&self, states: &States) -> Self {
        self.with(|inner| inner.states = Arc::new(inner.states.adopt(states)))
    }

    pub(crate) fn states(&self) -> Arc<States> {
        self.inner.states.current().into_owned()
    }

    /// A template whose sends, and those of its clones, can be waited for together.
    pub(crate) fn scoped(&self) -> (Self, Arc<ScopedSends>) {
        let sends = Arc::<ScopedSends>::default();
        (self.in_scope(SendScope { counter: sends.clone(), number: 0 }), sends)
    }

    #[inline]
    pub(crate) fn in_scope(&self, scope: SendScope) -> Self {
        Self { inner: Arc::clone(&self.inner), scope: Some(scope) }
    }

    /// A template with a producer of its own and no hooks, which is made at the first call for each `purpose`.
    pub(crate) async fn aux_producer(
        &self,
        purpose: &'static str,
        config: impl FnOnce() -> KafkaConfig,
    ) -> Result<Self, Error> {
        let aux_producer = Arc::clone(self.inner.aux_producers.lock().entry(purpose).or_default());
        let open = async || Self::open(producer_factory(), &config(), Pipeline::check).await;
        aux_producer.get_or_try_init(open).await.cloned()
    }

    /// Closes the producer. What has not been confirmed by `deadline` is failed, and is listed.
    pub(crate) async fn close_by(&self, deadline: Instant) -> Vec<Unsent> {
        if self.inner.transaction.is_some() {
            return Vec::new();
        }
        let mut templates = vec![self.clone()];
        templates.extend(self.inner.aux_producers.lock().values().filter_map(|aux| aux.get().cloned()));
        for template in &templates {
            match &template.inner.destination {
                Destination::Cluster(owner, _) => owner.0.begin_close(deadline),
                Destination::Fake(probe) => probe.close(),
            }
        }
        for template in templates.iter().rev() {
            if let Destination::Cluster(_, pool) = &template.inner.destination {
                pool.close_by(deadline).await;
            }
        }
        let Some(pipeline) = self.pipeline() else { return Vec::new() };
        pipeline.closed().await
    }

    fn submit(
        &self,
        topic: &str,
        partition: Option<i32>,
        timestamp: Option<i64>,
        mut headers: Headers,
        key: &dyn Encode,
        value: &dyn Encode,
    ) -> SendFuture {
        let TemplateInner { states, hooks: user_hooks, telemetry, .. } = &*self.inner;
        let watchers = &mut SendWatchers::begin(topic, user_hooks.as_ref(), *telemetry, self.scope.clone());
        let states = &states.current();
        let mut buffers = BUFFERS.try_with(Cell::take).unwrap_or_default();
        let [key_buffer, value_buffer] = &mut buffers;
        let mut encode = |field, part, buffer| {
            let context = &mut EncodeContext::new(topic, part, &mut headers).with_states(states);
            Encode::encode(field, buffer, context).map_err(|error| SendError::invalid(topic, error))
        };
        let encoded = encode(key, Part::Key, key_buffer)
            .and_then(|key| Ok((key, encode(value, Part::Value, value_buffer)?)));
        let mut intercepted = None;
        let record = encoded.and_then(|(key, value)| {
            // The record is copied only for the user's hooks, and the trace context is added after those have run.
            if let (Some(hooks), None) = (&watchers.hooks, user_hooks) {
                hooks.add_trace_context(&mut headers);
            }
            let record = Outgoing { topic, partition, timestamp, key, value, headers: &headers };
            let (Some(hooks), Some(_)) = (&watchers.hooks, user_hooks) else { return Ok(record) };
            Ok(Outgoing::of(intercepted.insert(hooks.intercept(record.to_record())?)))
        });
        // The scope counts the send before its report can come, and after the user's code, which may panic.
        self.scope.iter().for_each(SendScope::begin);
        let sent = record.and_then(|record| self.hand_over(&record, watchers));
        if let (Some(scope), Ok(sent)) = (&self.scope, &sent)
            && sent.is_beyond_the_queue()
        {
            scope.counter.lacks_room(scope.number, Box::pin(sent.room()));
        }
        for buffer in &mut buffers {
            buffer.clear();
            buffer.shrink_to(LARGEST_KEPT_BUFFER);
        }
        let _ = BUFFERS.try_with(|kept| kept.set(buffers));
        sent.unwrap_or_else(|error| {
            self.inner.transaction.iter().for_each(|state| state.lock().require_abort(&error));
            SendFuture::resolved(Err(error), watchers.clone())
        })
    }

    #[inline]
    fn hand_over(&self, record: &Outgoing<'_>, watchers: &mut SendWatchers) -> Result<SendFuture, SendError> {
        let invalid = |reason: String| Err(SendError::invalid(record.topic, reason));
        if let Some(partition @ ..0) = record.partition {
            return invalid(format!("partitions count from 0, so there is no {partition}"));
        }
        if let Some(timestamp @ ..1) = record.timestamp {
            return invalid(format!("a timestamp must be at least 1, not {timestamp}"));
        }
        // The lock is held across the send, so that the transaction cannot end in between.
        let mut transaction = self.inner.transaction.as_ref().map(|state| state.lock());
        match &mut transaction {
            Some(state) if state.has_ended => return Err(SendError::TransactionEnded),
            Some(state) => state.bytes = state.bytes.saturating_add(record.size()),
            None => {}
        }
        match &self.inner.destination {
            Destination::Cluster(owner, _) => owner.0.send(record, watchers),
            Destination::Fake(probe) => {
                let record = record.to_record();
                let sent = probe.confirm(&record)?;
                match &mut transaction {
                    Some(state) => state.staged.push(record),
                    None => probe.keep([record]),
                }
                drop(transaction);
                Ok(SendFuture::resolved(Ok(sent), watchers.clone()))
            }
        }
    }

    fn pipeline(&self) -> Option<&Pipeline> {
        let Destination::Cluster(owner, _) = &self.inner.destination else { return None };
        Some(&owner.0)
    }

    fn to(destination: Destination, drain_timeout: Duration) -> Self {
        let (states, hooks, telemetry, transaction, aux_producers) = Default::default();
        let inner = TemplateInner {
            destination,
            states,
            hooks,
            telemetry,
            drain_timeout,
            transaction,
            aux_producers,
        };
        Self { inner: Arc::new(inner), scope: None }
    }

    fn with_telemetry(&self) -> Self {
        self.with(|inner| inner.telemetry = Some(SendTelemetry::new()))
    }

    fn with_hooks(&self, change: impl FnOnce(&mut UserHooks)) -> Self {
        self.with(|inner| change(Arc::make_mut(inner.hooks.get_or_insert_default())))
    }

    fn with(&self, change: impl FnOnce(&mut TemplateInner)) -> Self {
        let mut template = self.clone();
        change(Arc::make_mut(&mut template.inner));
        template
    }
}

impl fmt::Debug for KafkaTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let servers = self.pipeline().and_then(|it| it.settings.properties.get("bootstrap.servers"));
        f.debug_tuple("KafkaTemplate").field(&servers.unwrap_or("fake")).finish()
    }
}
