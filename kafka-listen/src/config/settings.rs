//! A listener's options once the layers are merged, the placeholders filled in and the result checked.

use std::collections::BTreeSet;
use std::time::Duration;

use regex_lite::Regex;

use super::catalog::Side;
use super::options::{ListenerOptions, OnFailure, Ordering, StartFrom, Topics};
use super::properties::Properties;
use super::topic::{check_topic_name, derived_name, topic_pattern};
use super::value::items;
use super::{KafkaConfig, defaults};
use crate::error::Error;
use crate::record::TopicName;

/// Handler calls at once under `key` and `none`.
const UNORDERED_CONCURRENCY: usize = 256;

/// Each consumer costs several threads, and a connection to each broker.
const MOST_CONSUMERS: usize = 1024;

/// The topics that Kafka calls internal. As in Java, a pattern does not match them.
const INTERNAL_TOPICS: [&str; 3] = ["__consumer_offsets", "__transaction_state", "__share_group_state"];

#[derive(Debug, Clone)]
pub(crate) enum Subscription {
    /// Sorted, and neither empty nor with repeats.
    Topics(Vec<TopicName>),
    /// Matches whole names.
    Pattern(Regex),
}

#[derive(Debug, Clone)]
pub(crate) struct ListenerSettings {
    pub(crate) subscription: Subscription,
    pub(crate) group: String,
    pub(crate) auto_start: bool,
    /// A fixed assignment, sorted.
    pub(crate) partitions: Option<Vec<i32>>,
    pub(crate) from: StartFrom,
    pub(crate) ordering: Ordering,
    /// The most handler calls at once. `None` is one per partition.
    pub(crate) concurrency: Option<usize>,
    pub(crate) consumers: usize,
    pub(crate) timeout: Option<Duration>,
    pub(crate) attempts: u32,
    pub(crate) backoff: Duration,
    pub(crate) max_backoff: Duration,
    /// Whole milliseconds, all different.
    pub(crate) retry_topics: Vec<Duration>,
    /// Caps every wait for a retry. The two back-offs are within it already.
    pub(crate) max_retry_delay: Duration,
    pub(crate) on_failure: OnFailure,
    /// `None` is `<topic>-dlt`.
    pub(crate) dead_letter: Option<TopicName>,
    pub(crate) batch_max: usize,
    pub(crate) batch_wait: Duration,
    pub(crate) max_unsettled: usize,
    pub(crate) max_unsettled_bytes: usize,
    pub(crate) prefetch_bytes: usize,
    pub(crate) stuck_after: Duration,
    pub(crate) transactional: bool,
    pub(crate) send_to: Option<TopicName>,
    /// The user's, for the app and for this listener.
    properties: Properties,
    id: String,
}

impl ListenerSettings {
    pub(crate) fn dead_letter_topic(&self, source: &str) -> TopicName {
        self.dead_letter.clone().unwrap_or_else(|| derived_name(source, "-dlt"))
    }

    /// The retry topic for the `hop`-th delay, from 0.
    pub(crate) fn retry_topic(&self, source: &str, hop: usize) -> TopicName {
        derived_name(
            &format!("{source}-{}", self.group),
            &format!("-retry-{}", self.retry_topics[hop].as_millis()),
        )
    }

    /// Whether the listener reads `topic` for its own sake. A pattern leaves out the topics that hold the failures
    /// of what it matches: this listener's dead letters, and any group's retries.
    pub(crate) fn is_source(&self, topic: &str) -> bool {
        let pattern = match &self.subscription {
            Subscription::Topics(topics) => {
                return topics.binary_search_by(|known| known.as_str().cmp(topic)).is_ok();
            }
            Subscription::Pattern(pattern) => pattern,
        };
        let holds_dead_letters = match &self.dead_letter {
            Some(name) => name == topic,
            None => topic.strip_suffix("-dlt").is_some_and(|source| pattern.is_match(source)),
        };
        let holds_retries = topic.rsplit_once("-retry-").is_some_and(|(stem, delay)| {
            delay.parse::<u128>().is_ok()
                && stem.match_indices('-').any(|(at, _)| pattern.is_match(&stem[..at]))
        });
        pattern.is_match(topic) && !holds_dead_letters && !holds_retries && !INTERNAL_TOPICS.contains(&topic)
    }

    /// All the librdkafka properties of the listener's `index`-th consumer, but for the prefetch sizes.
    pub(crate) fn consumer_properties(&self, index: usize) -> Properties {
        defaults::consumer(&self.properties, &self.id, &self.group, index)
    }
}

impl KafkaConfig {
    /// Lays `written`, from the attribute or the builder, over the app's defaults and under the overrides for `id`.
    ///
    /// An app-wide `timeout` ignores a plain `fn` (`can_time_out` is false); one that is meant for it is an error.
    pub(crate) fn listener_settings(
        &self,
        id: &str,
        written: &ListenerOptions,
        can_time_out: bool,
    ) -> Result<ListenerSettings, Error> {
        self.validate()?;
        let mut options = self.listener_defaults.clone();
        options.timeout = options.timeout.filter(|_| can_time_out);
        options.overlay(written);
        for layer in self.overrides.iter().filter(|layer| layer.is_for(id)) {
            options.overlay(&layer.options);
        }
        let settings =
            self.settle(id, options).and_then(|settings| check(&settings, can_time_out).map(|()| settings));
        settings.map_err(|reason| Error::InvalidListener { listener: id.to_owned(), reason })
    }

    fn settle(&self, id: &str, options: ListenerOptions) -> Result<ListenerSettings, String> {
        if let Some(reason) = options.refused {
            return Err(reason);
        }
        let group = options
            .group
            .ok_or("it has no group; write `group = \"…\"`, or set `group.id` in the configuration")?;
        let topic = |name: Option<String>| name.map(|name| topic_name(&self.expand(&name)?)).transpose();
        let ordering = options.ordering.unwrap_or_default();
        let backoff = options.backoff.unwrap_or(Duration::from_millis(200));
        let max_backoff = options.max_backoff.unwrap_or(backoff.max(Duration::from_secs(30)));
        let max_retry_delay = options.max_retry_delay.unwrap_or(Duration::MAX);
        let mut properties = self.properties_for(Side::Consumer);
        // Two listeners of one group would fence each other if they shared the app's instance id.
        if let Some(instance) = properties.get("group.instance.id") {
            properties.set("group.instance.id", derived_name(&format!("{instance}-{id}"), ""));
        }
        properties.overlay(&options.properties);
        Ok(ListenerSettings {
            subscription: self.subscription(options.topics)?,
            group: self.expand(&group)?,
            auto_start: options.auto_start.unwrap_or(true),
            partitions: options
                .partitions
                .map(|partitions| BTreeSet::from_iter(partitions).into_iter().collect()),
            from: options.from.unwrap_or_default(),
            ordering,
            concurrency: options
                .concurrency
                .or((ordering != Ordering::Partition).then_some(UNORDERED_CONCURRENCY)),
            consumers: options.consumers.unwrap_or(1),
            timeout: options.timeout,
            attempts: options.attempts.unwrap_or(5),
            backoff: backoff.min(max_retry_delay),
            max_backoff: max_backoff.min(max_retry_delay),
            max_retry_delay,
            retry_topics: options.retry_topics.unwrap_or_default(),
            on_failure: options.on_failure.unwrap_or_default(),
            dead_letter: topic(options.dead_letter)?,
            batch_max: options.batch_max.unwrap_or(500),
            batch_wait: options.batch_wait.unwrap_or_default(),
            max_unsettled: options.max_unsettled.unwrap_or(100_000),
            max_unsettled_bytes: options.max_unsettled_bytes.unwrap_or(64 << 20),
            prefetch_bytes: options.prefetch_bytes.unwrap_or(32 << 20),
            stuck_after: options.stuck_after.unwrap_or(Duration::from_secs(60)),
            transactional: options.transactional.unwrap_or_default(),
            send_to: topic(options.send_to)?,
            properties,
            id: id.to_owned(),
        })
    }

    fn subscription(&self, topics: Option<Topics>) -> Result<Subscription, String> {
        let written = match topics {
            Some(Topics::Named(written)) => written,
            Some(Topics::Pattern(pattern)) => {
                let pattern = self.expand(&pattern)?;
                return topic_pattern(&pattern)
                    .map(Subscription::Pattern)
                    .map_err(|error| format!("`pattern` {pattern:?} is wrong: {error}"));
            }
            None => Vec::new(),
        };
        let mut names = BTreeSet::new();
        for text in &written {
            // One placeholder may stand for several topics.
            for name in items(&self.expand(text)?) {
                names.insert(topic_name(name)?);
            }
        }
        if names.is_empty() {
            return Err("it has no topic; give it `topic`, `topics` or `pattern`".to_owned());
        }
        Ok(Subscription::Topics(names.into_iter().collect()))
    }
}

fn topic_name(name: &str) -> Result<TopicName, String> {
    check_topic_name(name).map(|()| name.into())
}

fn check(settings: &ListenerSettings, can_time_out: bool) -> Result<(), String> {
    let zeros = [
        ("concurrency", settings.concurrency == Some(0)),
        ("consumers", settings.consumers == 0),
        ("attempts", settings.attempts == 0),
        ("timeout", settings.timeout == Some(Duration::ZERO)),
        ("batch_max", settings.batch_max == 0),
        ("max_unsettled", settings.max_unsettled == 0),
        ("max_unsettled_bytes", settings.max_unsettled_bytes == 0),
        ("prefetch_bytes", settings.prefetch_bytes == 0),
        ("stuck_after", settings.stuck_after.is_zero()),
    ];
    if let Some((name, _)) = zeros.iter().find(|(_, is_zero)| *is_zero) {
        return Err(format!("`{name}` must be more than 0"));
    }
    if settings.consumers > MOST_CONSUMERS {
        return Err(format!(
            "`consumers` is at most {MOST_CONSUMERS}; for more calls at once, raise `concurrency`"
        ));
    }
    if let (Subscription::Topics(topics), OnFailure::DeadLetter) =
        (&settings.subscription, settings.on_failure)
        && let Some(name) = topics
            .iter()
            .map(|topic| settings.dead_letter_topic(topic))
            .find(|name| topics.binary_search(name).is_ok())
    {
        return Err(format!(
            "it would read its own dead letters from `{name}`; name another topic in `dead_letter`"
        ));
    }

    let delays: BTreeSet<u128> = settings.retry_topics.iter().map(Duration::as_millis).collect();
    let fixed = settings.partitions.as_deref();
    let mistakes = [
        (settings.group.trim().is_empty(), "`group` is empty"),
        (
            settings.timeout.is_some() && !can_time_out,
            "`timeout` cannot cancel a plain `fn`; make the handler an `async fn`, or drop the timeout",
        ),
        (
            settings.transactional && settings.ordering != Ordering::Partition,
            "`transactional` needs `ordering = partition`, because a transaction commits one offset for all before it",
        ),
        (
            settings.transactional
                && settings
                    .properties
                    .get("isolation.level")
                    .is_some_and(|level| !level.eq_ignore_ascii_case("read_committed")),
            "`transactional` needs `isolation.level=read_committed`",
        ),
        (delays.contains(&0), "each delay in `retry_topics` must be at least 1ms"),
        (
            delays.len() < settings.retry_topics.len(),
            "the delays in `retry_topics` name the topics, so they must differ",
        ),
        (
            fixed.is_some_and(<[i32]>::is_empty),
            "`partitions` is empty; leave it out to have the group assign them",
        ),
        (
            fixed.is_some_and(|fixed| fixed.iter().any(|partition| *partition < 0)),
            "`partitions` count from 0",
        ),
    ];
    match mistakes.iter().find(|(is_made, _)| *is_made) {
        Some((_, reason)) => Err((*reason).to_owned()),
        None => defaults::check_consumer(&settings.properties).map_err(|error| error.to_string()),
    }
}
