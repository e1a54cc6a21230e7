//! A listener's options, as one layer gives them. `listener_options.rs` in kafka-listen-macros declares each option.

use std::time::Duration;

use kafka_listen_macros::with_listener_options;

use self::text as topic;
use super::properties::Properties;
use super::value::{
    choice, duration, duration as nonzero_duration, flag, items, number as count, size, suggestion,
};
use crate::record::TopicName;

/// Where a group with no commits at all starts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum StartFrom {
    /// At the oldest record that still exists.
    #[default]
    Earliest,
    /// After the newest record.
    Latest,
}

/// What a listener handles one at a time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Ordering {
    /// The records of one partition.
    #[default]
    Partition,
    /// The records of one key in one partition. Null keys count as one key.
    Key,
    /// Nothing: any records may run side by side.
    None,
}

/// What happens to a record after its last attempt.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnFailure {
    /// It is copied to the dead-letter topic.
    #[default]
    DeadLetter,
    /// It is tried again, without end.
    RetryForever,
    /// The listener stops, and the record stays unsettled.
    Stop,
    /// It is logged and ignored.
    Skip,
}

/// The topics that a listener reads, with placeholders still in them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum TopicSelection {
    Named(Vec<String>),
    Pattern(String),
}

macro_rules! declare_options {
    ($($(#[$doc:meta])* $name:ident: $type:ty $(= $default:expr)?, $kind:ident $(, $example:literal)?;)*) => {
        /// What one layer says about a listener. The layers are the app's defaults, the attribute or builder, and the
        /// overrides for its id; the last to give an option wins.
        #[derive(Debug, Clone, Default)]
        pub(crate) struct ListenerOptions {
            pub(crate) topics: Option<TopicSelection>,
            $(pub(crate) $name: Option<$type>,)*
            /// Properties for its consumers alone. Add to them with [`Self::set_property`].
            pub(super) properties: Properties,
            /// The first property that was refused, which fails the listener's start.
            pub(super) refused: Option<String>,
        }

        impl ListenerOptions {
            pub(super) const NAMES: &[&str] = &["topic", "topics", "pattern", $(stringify!($name)),*];

            /// Sets an option from text. An error completes a sentence that starts with the option's name.
            pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
                match name {
                    "topic" | "topics" => self.topics = Some(TopicSelection::Named(items(value).map(str::to_owned).collect())),
                    "pattern" => self.topics = Some(TopicSelection::Pattern(value.to_owned())),
                    $(stringify!($name) => self.$name = Some($kind(value)?),)*
                    _ => return Err(format!("is not a listener option{}", suggestion(name, Self::NAMES.iter().copied()))),
                }
                Ok(())
            }

            pub(super) fn overlay(&mut self, over: &Self) {
                self.topics = over.topics.clone().or(self.topics.take());
                $(self.$name = Option::clone(&over.$name).or(self.$name.take());)*
                self.properties.overlay(&over.properties);
                self.refused = self.refused.take().or(over.refused.clone());
            }
        }
    };
}
with_listener_options!(declare_options);

fn text<T: for<'a> From<&'a str>>(value: &str) -> Result<T, String> {
    Ok(value.into())
}

fn partitions(value: &str) -> Result<Vec<i32>, String> {
    items(value).map(count).collect()
}

fn delays(value: &str) -> Result<Vec<Duration>, String> {
    items(value).map(duration).collect()
}

fn start_from(value: &str) -> Result<StartFrom, String> {
    choice(value, &[("earliest", StartFrom::Earliest), ("latest", StartFrom::Latest)])
}

fn ordering(value: &str) -> Result<Ordering, String> {
    choice(value, &[("partition", Ordering::Partition), ("key", Ordering::Key), ("none", Ordering::None)])
}

fn on_failure(value: &str) -> Result<OnFailure, String> {
    use OnFailure::{DeadLetter, RetryForever, Skip, Stop};
    choice(
        value,
        &[("dead_letter", DeadLetter), ("retry_forever", RetryForever), ("stop", Stop), ("skip", Skip)],
    )
}
