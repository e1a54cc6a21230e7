//! The one declaration of each listener option.
//!
//! The attribute reads this table directly. kafka-listen gets it through `with_listener_options!`, and makes from it
//! the builder's methods, the configuration keys and variables, the merging of layers and the resolved settings.

use proc_macro2::TokenStream;
use quote::quote;

use crate::values::{self, Known};

/// A row is `name: Type = default, kind, "example";`.
///
/// - Without a default, the setting is an `Option`. A default may use the options above it.
/// - The kind names two functions that read a value: one in `values.rs` for the attribute, and one in kafka-listen's
///   `config/options.rs` for text. A `count`, a `size` or a `nonzero_duration` must be more than 0.
/// - The attribute shows the example in its errors. A row without one gets no builder method and is not in the attribute.
macro_rules! table {
    ($($(#[$doc:meta])* $name:ident: $type:ident $(<$item:ident>)? $(= $default:expr)?, $kind:ident $(, $example:literal)?;)*) => {
        pub(crate) const IN_THE_ATTRIBUTE: &[Known] = &[$($((stringify!($name), $example, values::$kind),)?)*];

        pub(crate) fn rows() -> TokenStream {
            quote!($($(#[$doc])* $name: $type $(<$item>)? $(= $default)?, $kind $(, $example)?;)*)
        }
    };
}

table! {
    /// The consumer group. Without it, `group.id` must be in the configuration.
    group: String = String::new(), text, r#""billing""#;
    /// Whether the listener starts with the app, as it does by default, or waits for `AppHandle::start`.
    auto_start: bool = true, flag, "false";
    /// Reads just these partitions of each topic, without joining the group. Offsets are still committed under its name.
    partitions: Vec<i32>, partitions, "[0, 2]";
    /// Where a group with no commits at all starts. By default, at the earliest record.
    from: StartFrom = StartFrom::Earliest, start_from, "latest";
    /// What is handled one at a time. By default, each partition.
    ordering: Ordering = Ordering::Partition, ordering, "key";
    /// The most handler calls at once. By default one per partition, or 256 under the other orderings.
    concurrency: usize, count, "8";
    /// How many members of the group this process runs. By default 1.
    consumers: usize = 1, count, "2";
    /// Cancels an async handler that runs for longer, as a failed attempt. By default there is no limit.
    timeout: Duration, nonzero_duration, r#""30s""#;
    /// How often a record is tried in place, the first time included. By default 5.
    attempts: u32 = 5, count, "3";
    /// The wait before the second attempt. It doubles for each later one, with jitter. By default 200 ms.
    backoff: Duration = Duration::from_millis(200), duration, r#""1s""#;
    /// The longest wait between attempts. By default 30 s.
    max_backoff: Duration = backoff.max(Duration::from_secs(30)), duration, r#""1m""#;
    /// After the attempts in place, sends a record through one retry topic for each delay. That gives up its order.
    retry_topics: Vec<Duration> = Vec::new(), delays, r#"["10s", "5m"]"#;
    /// What becomes of a record after its last attempt. By default it is dead-lettered.
    on_failure: OnFailure = OnFailure::DeadLetter, on_failure, "skip";
    /// The dead-letter topic. By default `<topic>-dlt`.
    dead_letter: TopicName, topic, r#""orders-failed""#;
    /// The most records in a `Batch`. By default 500.
    batch_max: usize = 500, count, "100";
    /// How long a batch that is not full waits for more records. By default it does not wait.
    batch_wait: Duration = Duration::ZERO, duration, r#""50ms""#;
    /// Commits the handler's sends, dead letters and offsets in transactions, so that a `read_committed` reader
    /// sees each output once. It needs partition order and automatic acknowledgment. By default off.
    transactional: bool = false, flag, "true";
    /// The attribute and the builder handle this one by hand, because it changes what the handler returns.
    send_to: TopicName, topic;
    /// Caps every wait for a retry.
    max_retry_delay: Duration = Duration::MAX, duration;
    /// The most records that are fetched and not settled.
    max_unsettled: usize = 100_000, count;
    max_unsettled_bytes: usize = 64 << 20, size;
    /// What each consumer may fetch ahead of the unsettled records.
    prefetch_bytes: usize = 32 << 20, size;
    /// When health reports an unsettled record, or a listener that makes no progress.
    stuck_after: Duration = Duration::from_secs(60), nonzero_duration;
}
