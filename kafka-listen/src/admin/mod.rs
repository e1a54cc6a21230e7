//! Requests to the cluster about topics and groups. Each is retried through passing trouble, up to a deadline.

#[cfg(feature = "cli")]
mod cluster;
#[cfg(feature = "cli")]
mod groups;
mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use crate::client::admin::topics::Layout;
pub(crate) use crate::client::admin::topics::TopicId;
use crate::client::admin::{AdminClient, Refusal};
use crate::client::epoch_millis;
use crate::client::thread::{on_thread, spawn};
use crate::config::{KafkaConfig, NewTopic, check_topic_name};
use crate::error::Error;
use crate::record::{TopicName, TopicPartition};

const READ: Patience = Patience { in_all: Duration::from_secs(5), for_one_broker: Duration::from_secs(3) };
const CREATE: Patience = Patience { in_all: Duration::from_secs(30), ..READ };

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// How long a request may take.
#[derive(Debug, Clone, Copy)]
struct Patience {
    in_all: Duration,
    /// After this, it is made afresh.
    for_one_broker: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TopicInfo {
    /// `None` from a broker that is too old to have ids.
    pub(crate) id: Option<TopicId>,
    pub(crate) partitions: i32,
    /// Of its first partition.
    pub(crate) replicas: i32,
}

impl From<&Layout> for TopicInfo {
    fn from(layout: &Layout) -> Self {
        let replicas = layout.partitions.first().map_or(0, |first| first.replicas.len());
        let [partitions, replicas] =
            [layout.partitions.len(), replicas].map(|count| count.try_into().unwrap_or(i32::MAX));
        Self { id: layout.id, partitions, replicas }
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
    owner: Arc<Owner>,
    reads: Patience,
}

/// Holds the client until it is dropped.
struct Owner(Option<Arc<AdminClient>>);

impl Drop for Owner {
    fn drop(&mut self) {
        // Destroying a client joins its threads. If no thread can be had for that, it happens here.
        let client = self.0.take();
        drop(spawn("kafka-close", move || drop(client)));
    }
}

impl Admin {
    /// Returns once the cluster has answered.
    pub(crate) async fn connect(config: &KafkaConfig) -> Result<Self, Error> {
        let properties = config.admin_properties()?;
        on_thread(move |_| {
            let admin =
                Self { owner: Arc::new(Owner(Some(Arc::new(AdminClient::new(&properties)?)))), reads: READ };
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
                Ok::<Vec<_>, Refusal>(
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
                Err(Refusal::passing(format!("`{}` was accepted, but does not show", topic.name)))
            })
        })
        .await
    }

    /// Describes those of `topics` that exist.
    pub(crate) async fn describe(
        &self,
        topics: &[TopicName],
    ) -> Result<BTreeMap<TopicName, TopicInfo>, Error> {
        let layouts = self.layouts(topics).await?;
        Ok(layouts.into_iter().map(|(name, layout)| (name, TopicInfo::from(&layout))).collect())
    }

    /// Where the partitions of those of `topics` that exist are.
    pub(crate) async fn layouts(&self, topics: &[TopicName]) -> Result<BTreeMap<TopicName, Layout>, Error> {
        self.ask_about("describe", distinct(topics.iter().cloned()), self.reads, AdminClient::describe).await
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
                    Err(Refusal::lasting("it does not exist, and `create_topics` is false"))
                }
                _ => Err(Refusal::passing("not every broker knows of it yet")),
            },
        )
        .await
    }

    pub(crate) async fn topic_names(&self) -> Result<Vec<TopicName>, Error> {
        self.ask("list the topics".to_owned(), self.reads, AdminClient::topic_names).await
    }

    /// An offset for each partition. For a time, those with no record that late are left out.
    pub(crate) async fn offsets(
        &self,
        partitions: &[TopicPartition],
        spec: OffsetSpec,
    ) -> Result<BTreeMap<TopicPartition, i64>, Error> {
        let timestamp = match spec {
            OffsetSpec::Earliest => -2,
            OffsetSpec::Latest => -1,
            OffsetSpec::Time(time) => epoch_millis(time),
        };
        let topics = distinct(partitions.iter().map(|name| name.topic.clone()));
        let partitions = distinct(partitions.iter().cloned());
        self.ask_about("look up offsets in", topics, self.reads, move |client, topics, timeout| {
            // This also brings the client's idea of the leaders up to date.
            let found = client.describe(topics, timeout)?;
            let exists = |name: &&TopicPartition| {
                found
                    .get(&name.topic)
                    .is_some_and(|layout| (0..TopicInfo::from(layout).partitions).contains(&name.partition))
            };
            match partitions.iter().find(|name| !exists(name)) {
                Some(name) => Err(Refusal::passing(format!("there is no partition {name}"))),
                None => client.offsets(&partitions, timestamp, timeout),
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
        mut attempt: impl FnMut(&AdminClient, &[TopicName], Duration) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Error> {
        let action = match &topics[..] {
            [] => return Ok(T::default()),
            [topic] => format!("{verb} topic `{}`", topic.escape_debug()),
            [first, rest @ ..] => format!("{verb} topic `{}` and {} more", first.escape_debug(), rest.len()),
        };
        match topics.iter().try_for_each(|topic| check_topic_name(topic)) {
            Ok(()) => {
                self.ask(action, patience, move |client, timeout| attempt(client, &topics, timeout)).await
            }
            Err(reason) => Err(Error::Admin { action, reason, retriable: false }),
        }
    }

    async fn ask<T: Send + 'static>(
        &self,
        action: String,
        patience: Patience,
        mut attempt: impl FnMut(&AdminClient, Duration) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Error> {
        let (admin, deadline) = (self.clone(), Instant::now() + patience.in_all);
        on_thread(move |is_wanted| {
            let (mut pause, mut connection_error) = (FIRST_PAUSE, None);
            loop {
                let result = attempt(
                    admin.client(),
                    patience.for_one_broker.min(deadline.saturating_duration_since(Instant::now())),
                );
                connection_error = admin.client().take_connection_error().or(connection_error);
                match result {
                    Ok(answer) => return Ok(answer),
                    Err(Refusal { is_passing: true, .. })
                        if Instant::now() + 2 * pause < deadline && is_wanted() => {}
                    Err(Refusal { reason, is_passing }) => {
                        let detail =
                            connection_error.filter(|_| is_passing).map(|error| format!(" ({error})"));
                        return Err(Error::Admin {
                            action,
                            reason: reason + &detail.unwrap_or_default(),
                            retriable: is_passing,
                        });
                    }
                }
                std::thread::sleep(pause);
                pause = LONGEST_PAUSE.min(2 * pause);
            }
        })
        .await
    }

    fn client(&self) -> &AdminClient {
        self.owner.0.as_ref().expect("it is there until the last handle is dropped")
    }
}

fn distinct<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.collect::<BTreeSet<_>>().into_iter().collect()
}
