//! A listener's options once the layers are merged, the placeholders filled in and the result checked.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_listen_macros::with_listener_options;
use regex_lite::Regex;

use super::catalog::Side;
use super::options::{ListenerOptions, OnFailure, Ordering, StartFrom, TopicSelection};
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

/// An option without a default may stay unset.
macro_rules! setting_type {
    ($type:ty) => { Option<$type> };
    ($type:ty, $default:expr) => { $type };
}

/// Whether an option of a kind that must be more than 0 was set to 0.
macro_rules! is_zero {
    (count, $value:expr) => {
        $value == Some(0)
    };
    (size, $value:expr) => {
        $value == Some(0)
    };
    (nonzero_duration, $value:expr) => {
        $value == Some(Duration::ZERO)
    };
    ($other:ident, $value:expr) => {
        false
    };
}

macro_rules! declare_settings {
    ($($(#[$doc:meta])* $name:ident: $type:ty $(= $default:expr)?, $kind:ident $(, $example:literal)?;)*) => {
        #[derive(Debug, Clone)]
        pub(crate) struct ListenerSettings {
            pub(crate) subscription: Subscription,
            $($(#[$doc])* pub(crate) $name: setting_type!($type $(, $default)?),)*
            /// The consumer properties that the user set, for the app and for this listener.
            properties: Properties,
            id: String,
        }

        impl ListenerSettings {
            /// Fills in the defaults.
            fn new(id: &str, subscription: Subscription, options: ListenerOptions) -> Result<Self, String> {
                $(if is_zero!($kind, options.$name) {
                    return Err(format!("`{}` must be more than 0", stringify!($name)));
                })*
                $(let $name = options.$name $(.unwrap_or($default))?;)*
                Ok(Self { subscription, $($name,)* properties: options.properties, id: id.to_owned() })
            }
        }
    };
}
with_listener_options!(declare_settings);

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

    /// Whether the listener reads `topic` as input, and not as one of its retry topics. A pattern leaves out the topics that hold the failures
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
            self.resolve(id, options).and_then(|settings| check(&settings, can_time_out).map(|()| settings));
        settings.map_err(|reason| Error::InvalidListener { listener: id.to_owned(), reason })
    }

    /// Fills in the placeholders and the defaults, and applies the rules that relate one option to another.
    fn resolve(&self, id: &str, mut options: ListenerOptions) -> Result<ListenerSettings, String> {
        if let Some(reason) = options.refused {
            return Err(reason);
        }
        let no_group = "it has no group; write `group = \"…\"`, or set `group.id` in the configuration";
        options.group = Some(self.expand(&options.group.ok_or(no_group)?)?);
        for name in [&mut options.dead_letter, &mut options.send_to].into_iter().flatten() {
            *name = topic_name(&self.expand(name)?)?;
        }
        options.partitions = options.partitions.map(|fixed| Vec::from_iter(BTreeSet::from_iter(fixed)));
        let mut properties = self.properties_for(Side::Consumer);
        // Two listeners of one group would fence each other if they shared the app's instance id.
        if let Some(instance) = properties.get("group.instance.id") {
            properties.set("group.instance.id", derived_name(&format!("{instance}-{id}"), ""));
        }
        properties.overlay(&options.properties);
        options.properties = properties;

        let mut settings = ListenerSettings::new(id, self.subscription(options.topics.take())?, options)?;
        if settings.ordering != Ordering::Partition {
            settings.concurrency.get_or_insert(UNORDERED_CONCURRENCY);
        }
        settings.backoff = settings.backoff.min(settings.max_retry_delay);
        settings.max_backoff = settings.max_backoff.min(settings.max_retry_delay);
        Ok(settings)
    }

    fn subscription(&self, topics: Option<TopicSelection>) -> Result<Subscription, String> {
        let written = match topics {
            Some(TopicSelection::Named(written)) => written,
            Some(TopicSelection::Pattern(pattern)) => {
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
