//! A listener's options, as one layer gives them.

use std::time::Duration;

use super::properties::Properties;
use super::value::{choice, duration, flag, items, number, size, suggestion};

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
pub(crate) enum Topics {
    Named(Vec<String>),
    Pattern(String),
}

/// Declares each option once: its field, its name in configuration, and how its text is read.
macro_rules! options {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $read:expr,)*) => {
        /// What one layer says about a listener. The layers are the app's defaults, the attribute or builder, and the
        /// overrides for its id; the last to give an option wins.
        #[derive(Debug, Clone, Default)]
        pub(crate) struct ListenerOptions {
            pub(crate) topics: Option<Topics>,
            $($(#[$doc])* pub(crate) $name: Option<$type>,)*
            /// Properties for its consumers alone. Add to them with [`Self::set_property`].
            pub(super) properties: Properties,
            /// The first property that was refused, which resolving reports.
            pub(super) refused: Option<String>,
        }

        impl ListenerOptions {
            pub(super) const NAMES: &[&str] = &["topic", "topics", "pattern", $(stringify!($name)),*];

            /// Sets an option from text. An error completes a sentence that starts with the option's name.
            pub(crate) fn set(&mut self, name: &str, text: &str) -> Result<(), String> {
                match name {
                    "topic" | "topics" => self.topics = Some(Topics::Named(items(text).map(str::to_owned).collect())),
                    "pattern" => self.topics = Some(Topics::Pattern(text.to_owned())),
                    $(stringify!($name) => self.$name = Some($read(text)?),)*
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

options! {
    group: String = owned,
    auto_start: bool = flag,
    partitions: Vec<i32> = |text| items(text).map(number).collect::<Result<_, _>>(),
    from: StartFrom = |text| choice(text, &[("earliest", StartFrom::Earliest), ("latest", StartFrom::Latest)]),
    ordering: Ordering = |text| {
        choice(text, &[("partition", Ordering::Partition), ("key", Ordering::Key), ("none", Ordering::None)])
    },
    concurrency: usize = number,
    consumers: usize = number,
    timeout: Duration = duration,
    attempts: u32 = number,
    backoff: Duration = duration,
    max_backoff: Duration = duration,
    retry_topics: Vec<Duration> = |text| items(text).map(duration).collect::<Result<_, _>>(),
    max_retry_delay: Duration = duration,
    on_failure: OnFailure = |text| {
        use OnFailure::{DeadLetter, RetryForever, Skip, Stop};
        choice(text, &[("dead_letter", DeadLetter), ("retry_forever", RetryForever), ("stop", Stop), ("skip", Skip)])
    },
    dead_letter: String = owned,
    batch_max: usize = number,
    batch_wait: Duration = duration,
    /// In records.
    max_unsettled: usize = number,
    max_unsettled_bytes: usize = size,
    prefetch_bytes: usize = size,
    stuck_after: Duration = duration,
    transactional: bool = flag,
    send_to: String = owned,
}

fn owned(text: &str) -> Result<String, String> {
    Ok(text.to_owned())
}
