//! Requests to the cluster about topics and groups. Each is retried through transient errors, up to a deadline.

mod batcher;
#[cfg(feature = "cli")]
mod cluster;
#[cfg(feature = "cli")]
mod groups;
mod metadata;
mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use self::metadata::{Batchers, topics_of};
use crate::client::epoch_millis;
pub(crate) use crate::client::rdkafka::admin::offsets::LogEnd;
use crate::client::rdkafka::admin::topics::Layout;
pub(crate) use crate::client::rdkafka::admin::topics::TopicId;
use crate::client::rdkafka::admin::{AdminClient, AdminError};
use crate::client::thread::{on_thread, spawn};
use crate::config::{KafkaConfig, NewTopic, check_topic_name};
use crate::error::Error;
use crate::policy::window::Position;
use crate::record::{TopicName, TopicPartition};

const READ: Patience =
    Patience { in_all: Duration::from_secs(5), for_one_broker: Duration::from_secs(3), stretches: true };
const CREATE: Patience = Patience { in_all: Duration::from_secs(30), ..READ };

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// A broker answers one connection's requests in turn, so with more under way the last would run out of time.
const REQUESTS_AT_ONCE: usize = 4;

/// While describing topics takes longer than this, patience grows in proportion, up to [`MOST_STRETCH`] times.
const USUAL_DESCRIBE_TIME: Duration = Duration::from_millis(750);
const MOST_STRETCH: f64 = 4.0;

/// How long a request may take.
#[derive(Debug, Clone, Copy)]
struct Patience {
    in_all: Duration,
    /// After this, it is made afresh.
    for_one_broker: Duration,
    /// Both are longer while the cluster is slow. Giving up early only puts a second request behind the first.
    stretches: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TopicInfo {
    /// `None` from a broker that is too old to have ids.
    pub(crate) id: Option<TopicId>,
    pub(crate) partitions: i32,
}

impl From<&Layout> for TopicInfo {
    fn from(layout: &Layout) -> Self {
        Self { id: layout.id, partitions: layout.partitions.len().try_into().unwrap_or(i32::MAX) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OffsetSpec {
    Earliest,
    /// Stops short of open transactions.
    Latest,
    /// The first record with this timestamp or a later one.
    Time(SystemTime),
}

/// It has a client of its own, which unlike the producer's never makes a broker create a topic. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Admin {
    shared: Arc<Shared>,
    reads: Patience,
}

struct Shared {
    /// `None` only while this is being dropped.
    client: Option<AdminClient>,
    batchers: Batchers,
    permits: Semaphore,
    stretch: Mutex<f64>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        // Destroying a client joins its threads. If no thread can be had for that, it happens here.
        let client = self.client.take();
        drop(spawn("kafka-close", move || drop(client)));
    }
}

impl Admin {
    /// Returns once the cluster has answered.
    pub(crate) async fn connect(config: &KafkaConfig) -> Result<Self, Error> {
        let mut properties = config.admin_properties()?;
        // Only this timeout closes the connection to a broker that hangs, and so has another one asked for metadata.
        properties.set_default("socket.timeout.ms", READ.for_one_broker.mul_f64(MOST_STRETCH).as_millis());
        on_thread(move |_| {
            let shared = Shared {
                client: Some(AdminClient::new(&properties)?),
                batchers: Batchers::default(),
                permits: Semaphore::new(REQUESTS_AT_ONCE),
                stretch: Mutex::new(1.0),
            };
            let admin = Self { shared: Arc::new(shared), reads: READ };
            admin.client().connect(&properties)?;
            Ok(admin)
        })
        .await
    }

    /// Creates those of `topics` that do not exist, and waits until they show. Of two with one name, the last counts.
    pub(crate) async fn create(&self, topics: &[NewTopic]) -> Result<(), Error> {
        let topics: BTreeMap<TopicName, NewTopic> =
            topics.iter().map(|topic| (topic.name.clone(), topic.clone())).collect();
        let names: Vec<TopicName> = topics.keys().cloned().collect();
        let mut created = false;
        self.ask_about("create", names, CREATE, move |client, names, timeout| {
            // Looking first spares a service whose topics exist the right to create them.
            let missing = || {
                let found = client.describe(names, timeout)?;
                Ok::<Vec<_>, AdminError>(
                    topics.values().filter(|topic| !found.contains_key(&topic.name)).collect(),
                )
            };
            let mut left = missing()?;
            if !left.is_empty() && !created {
                client.create(&left, &[], timeout)?;
                created = true;
                tracing::info!(topics = ?left.iter().map(|topic| &topic.name).collect::<Vec<_>>(), "created");
                left = missing()?;
            }
            left.first().map_or(Ok(()), |topic| {
                Err(AdminError::retriable(format!("`{}` was accepted, but does not show", topic.name)))
            })
        })
        .await
    }

    /// The partition count of a topic, which is created first if it is missing and `may_create`.
    pub(crate) async fn partitions_of(&self, topic: &NewTopic, may_create: bool) -> Result<i32, Error> {
        if may_create {
            self.create(std::slice::from_ref(topic)).await?;
        }
        self.ask_about(
            "use",
            vec![topic.name.clone()],
            self.reads,
            move |client, names, timeout| match client
                .describe(names, timeout)?
                .values()
                .map(TopicInfo::from)
                .next()
            {
                Some(info) if info.partitions > 0 => Ok(info.partitions),
                None if !may_create => {
                    Err(AdminError::fatal("it does not exist, and `create_topics` is false"))
                }
                _ => Err(AdminError::retriable("not every broker knows of it yet")),
            },
        )
        .await
    }

    /// Empty if the brokers are too old to have one.
    pub(crate) fn cluster_id(&self) -> String {
        self.client().cluster_id()
    }

    /// An offset for each partition. For a time, those with no record that late are left out.
    pub(crate) async fn offsets(
        &self,
        partitions: &[TopicPartition],
        spec: OffsetSpec,
    ) -> Result<BTreeMap<TopicPartition, i64>, Error> {
        let positions = self.positions(partitions, spec).await?;
        Ok(positions.into_iter().map(|(name, position)| (name, position.offset)).collect())
    }

    /// Like [`offsets`](Self::offsets), with the leader epoch by which a later truncation can be noticed.
    pub(crate) async fn positions(
        &self,
        partitions: &[TopicPartition],
        spec: OffsetSpec,
    ) -> Result<BTreeMap<TopicPartition, Position>, Error> {
        let timestamp = match spec {
            OffsetSpec::Earliest => -2,
            OffsetSpec::Latest => -1,
            OffsetSpec::Time(time) => epoch_millis(time),
        };
        let (topics, partitions) = (topics_of(partitions), distinct(partitions.iter().cloned()));
        self.ask_about("look up offsets in", topics, self.reads, move |client, topics, timeout| {
            // This also brings the client's idea of the leaders up to date.
            let found = client.describe(topics, timeout)?;
            let exists = |name: &&TopicPartition| {
                found.get(&name.topic).is_some_and(|layout| layout.partition(name.partition).is_some())
            };
            match partitions.iter().find(|name| !exists(name)) {
                Some(name) => Err(AdminError::retriable(format!("there is no partition {name}"))),
                None => client.positions(&partitions, timestamp, timeout),
            }
        })
        .await
    }

    /// Asks about some topics. With none, there is nothing to ask.
    async fn ask_about<T: Default + Send + 'static>(
        &self,
        verb: &str,
        topics: Vec<TopicName>,
        patience: Patience,
        mut attempt: impl FnMut(&AdminClient, &[TopicName], Duration) -> Result<T, AdminError> + Send + 'static,
    ) -> Result<T, Error> {
        let Some(action) = checked_action(verb, &topics)? else { return Ok(T::default()) };
        self.ask(action, patience, move |client, timeout| attempt(client, &topics, timeout)).await
    }

    async fn ask<T: Send + 'static>(
        &self,
        action: String,
        patience: Patience,
        attempt: impl FnMut(&AdminClient, Duration) -> Result<T, AdminError> + Send + 'static,
    ) -> Result<T, Error> {
        let (admin, _permit) = (self.clone(), self.shared.permits.acquire().await);
        on_thread(move |is_wanted| {
            admin.retry(patience, is_wanted, attempt).map_err(|admin_error| admin_error.into_error(action))
        })
        .await
    }

    /// Blocks until an attempt succeeds, is refused for good, or the time is up.
    fn retry<T>(
        &self,
        patience: Patience,
        is_wanted: &dyn Fn() -> bool,
        mut attempt: impl FnMut(&AdminClient, Duration) -> Result<T, AdminError>,
    ) -> Result<T, AdminError> {
        let stretch = if patience.stretches { *self.shared.stretch.lock() } else { 1.0 };
        let deadline = Instant::now() + patience.in_all.mul_f64(stretch);
        let (mut pause, mut connection_error) = (FIRST_PAUSE, None);
        loop {
            let time_left = deadline.saturating_duration_since(Instant::now());
            let result = attempt(self.client(), patience.for_one_broker.mul_f64(stretch).min(time_left));
            connection_error = self.client().take_connection_error().or(connection_error);
            match (result, &connection_error) {
                (Err(AdminError { is_retriable: true, .. }), _)
                    if Instant::now() + 2 * pause < deadline && is_wanted() => {}
                (Err(AdminError { reason, is_retriable: true }), Some(error)) => {
                    return Err(AdminError::retriable(format!("{reason} ({error})")));
                }
                (result, _) => return result,
            }
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    /// An attempt that ran out of time counts too, so patience also grows when the cluster slows down all at once.
    fn note_describe_time(&self, time: Duration) {
        *self.shared.stretch.lock() = time.div_duration_f64(USUAL_DESCRIBE_TIME).clamp(1.0, MOST_STRETCH);
    }

    fn client(&self) -> &AdminClient {
        self.shared.client.as_ref().expect("it is there until the last handle is dropped")
    }
}

impl AdminError {
    fn into_error(self, action: String) -> Error {
        Error::Admin { action, reason: self.reason, retriable: self.is_retriable }
    }
}

/// Checks the names of the topics, and says what is to be done to them. `None` if there are none.
fn checked_action(verb: &str, topics: &[TopicName]) -> Result<Option<String>, Error> {
    let action = match topics {
        [] => return Ok(None),
        [topic] => format!("{verb} topic `{}`", topic.escape_debug()),
        [first, rest @ ..] => format!("{verb} topic `{}` and {} more", first.escape_debug(), rest.len()),
    };
    match topics.iter().try_for_each(|topic| check_topic_name(topic)) {
        Ok(()) => Ok(Some(action)),
        Err(reason) => Err(AdminError::fatal(reason).into_error(action)),
    }
}

fn distinct<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.collect::<BTreeSet<_>>().into_iter().collect()
}
