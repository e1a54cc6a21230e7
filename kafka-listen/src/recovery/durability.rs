//! Ranks how durably a topic keeps records, and derives the settings of an equally durable topic for its failures.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::client::admin::{SetBy, TopicSettings};
use crate::config::{LARGEST_RECORD, NewTopic};
use crate::record::TopicName;

const CLEANUP_POLICY: &str = "cleanup.policy";
const MAX_MESSAGE_BYTES: &str = "max.message.bytes";
const MIN_INSYNC_REPLICAS: &str = "min.insync.replicas";
const RETENTION_BYTES: &str = "retention.bytes";
const RETENTION_MS: &str = "retention.ms";
const UNCLEAN_ELECTION: &str = "unclean.leader.election.enable";

/// Reads a setting's value as a number that is larger the more durable the value is.
type Rank = fn(&str) -> Option<i64>;

const SETTINGS: [(&str, Rank); 7] = [
    ("flush.messages", interval),
    ("flush.ms", interval),
    (MAX_MESSAGE_BYTES, limit),
    (MIN_INSYNC_REPLICAS, limit),
    (RETENTION_BYTES, limit),
    (RETENTION_MS, limit),
    (UNCLEAN_ELECTION, |value| Some(value.eq_ignore_ascii_case("false").into())),
];

/// A negative limit means that there is none.
fn limit(value: &str) -> Option<i64> {
    value.parse().ok().map(|limit| if limit < 0 { i64::MAX } else { limit })
}

fn interval(value: &str) -> Option<i64> {
    value.parse().ok().map(i64::saturating_neg)
}

/// Kafka's default for `max.message.bytes`.
const USUAL_RECORD_LIMIT: i64 = 1_048_588;

/// More bytes than the failure headers ever take.
const HEADER_ROOM: i64 = 64 << 10;

/// Kafka's default for `retention.ms`.
const WEEK_MS: i64 = 7 * 24 * 3600 * 1000;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Durability {
    replicas: i32,
    settings: BTreeMap<&'static str, RankedSetting>,
}

/// If two values have the same rank, the cluster's default compares as the greater.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct RankedSetting {
    rank: i64,
    /// A new topic inherits this value without asking for it, so no policy of the cluster can refuse it.
    is_default: bool,
    value: String,
}

impl Durability {
    /// The durability of a topic with these replicas and settings.
    pub(super) fn of(replicas: i32, settings: &TopicSettings) -> Self {
        let read = |(name, rank): (&'static str, Rank)| {
            let (value, set_by) = settings.get(name)?;
            let is_default = *set_by != SetBy::Topic;
            Some((name, RankedSetting { rank: rank(value)?, is_default, value: value.clone() }))
        };
        let mut durability = Self { replicas, settings: SETTINGS.into_iter().filter_map(read).collect() };
        // Retention applies only under the policy `delete`.
        if settings.get(CLEANUP_POLICY).is_some_and(|(policy, _)| !policy.contains("delete")) {
            durability.raise(RETENTION_MS, -1);
            durability.raise(RETENTION_BYTES, -1);
        }
        durability
    }

    /// The highest durability possible with these replicas. It stands in for a source whose settings cannot be read.
    pub(super) fn strictest(replicas: i32) -> Self {
        let mut durability = Self { replicas, ..Self::default() };
        durability.raise(MIN_INSYNC_REPLICAS, replicas);
        durability.raise(RETENTION_MS, -1);
        durability.raise(RETENTION_BYTES, -1);
        durability.raise(UNCLEAN_ELECTION, false);
        durability
    }

    /// The more durable of the two in each respect.
    pub(super) fn merge(mut self, other: Self) -> Self {
        self.replicas = self.replicas.max(other.replicas);
        other.settings.into_iter().for_each(|(name, setting)| self.keep_greater(name, setting));
        self
    }

    /// The minimum for a topic that holds this topic's failures. `delay` is set for a retry topic.
    pub(super) fn required(mut self, delay: Option<Duration>) -> Self {
        if let Some(delay) = delay {
            // A retry must not expire before it is due, nor just after.
            self.raise(RETENTION_MS, millis(delay).saturating_mul(2));
        }
        self
    }

    /// The minimum, plus room for the failure headers and enough retention for someone to notice a failure.
    pub(super) fn preferred(mut self, delay: Option<Duration>) -> Self {
        let record_limit = self.settings.get(MAX_MESSAGE_BYTES).map_or(LARGEST_RECORD as i64, |limit| {
            limit.rank.max(USUAL_RECORD_LIMIT).saturating_add(HEADER_ROOM).min(i32::MAX.into())
        });
        self.raise(MAX_MESSAGE_BYTES, record_limit);
        let (kept, is_default) =
            self.settings.get(RETENTION_MS).map_or((0, true), |it| (it.rank, it.is_default));
        if kept < i64::MAX && (delay.is_some() || !is_default) {
            self.raise(RETENTION_MS, kept.max(WEEK_MS).saturating_add(delay.map_or(0, millis)));
        }
        self.required(delay)
    }

    pub(super) fn new_topic(&self, name: &TopicName, partitions: i32) -> NewTopic {
        // Compaction would drop one failure of a key for the next, and refuses a record that has no key.
        let topic = NewTopic::new(name)
            .partitions(partitions)
            .replicas(self.replicas)
            .config(CLEANUP_POLICY, "delete");
        let overrides = self.settings.iter().filter(|(_, setting)| !setting.is_default);
        overrides.fold(topic, |topic, (name, setting)| topic.config(*name, &setting.value))
    }

    /// Describes each respect in which an existing topic is less durable than this.
    pub(super) fn shortfalls_of(&self, replicas: i32, settings: &TopicSettings) -> Vec<String> {
        let (existing, mut found) = (Self::of(replicas, settings), Vec::new());
        if replicas < self.replicas {
            found.push(format!("replicas={replicas} (the source has {})", self.replicas));
        }
        if let Some((policy, _)) =
            settings.get(CLEANUP_POLICY).filter(|(policy, _)| policy.contains("compact"))
        {
            found.push(format!("{CLEANUP_POLICY}={policy} (it keeps only the last failure of each key)"));
        }
        for (name, wanted) in &self.settings {
            if let Some(has) = existing.settings.get(name).filter(|has| has.rank < wanted.rank) {
                found.push(format!("{name}={} (the source has {})", has.value, wanted.value));
            }
        }
        found
    }

    /// Takes this value, unless the present one is at least as durable.
    fn raise(&mut self, name: &'static str, value: impl ToString) {
        let value = value.to_string();
        let rank = SETTINGS.iter().find(|(known, _)| *known == name).and_then(|(_, rank)| rank(&value));
        let rank = rank.expect("our own values are numbers, and their settings are listed");
        self.keep_greater(name, RankedSetting { rank, is_default: false, value });
    }

    fn keep_greater(&mut self, name: &'static str, setting: RankedSetting) {
        if self.settings.get(name).is_none_or(|present| *present < setting) {
            self.settings.insert(name, setting);
        }
    }
}

fn millis(delay: Duration) -> i64 {
    delay.as_millis().try_into().unwrap_or(i64::MAX)
}
