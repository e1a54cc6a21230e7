//! Every setting that broker-sim knows, with the type, default and bounds that Kafka gives it.

mod broker;
mod dynamic_ignored;
mod group;
mod others;
mod topic;

use std::collections::HashMap;
use std::sync::LazyLock;

pub(super) use others::support_of_other;

use super::definition::{Definition, Kind};

const INT_MAX: &str = "2147483647";
const LONG_MAX: &str = "9223372036854775807";
const MIN_SEGMENT_BYTES: i64 = 1024 * 1024;
const CLEANUP_POLICIES: &[&str] = &["compact", "delete"];
const CODECS: &[&str] = &["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"];
const TIMESTAMP_TYPES: &[&str] = &["CreateTime", "LogAppendTime"];
const FIXED_DECOMPRESSION_LIMIT: &str = "where the limit on a decompressed batch is fixed";
const NO_TIERS: &str = "which has no tiered storage";

/// What a setting belongs to. Each level has names of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Level {
    Broker,
    Topic,
    Group,
}

impl Level {
    pub fn definitions(self) -> &'static [Definition] {
        static OF_A_BROKER: LazyLock<Vec<Definition>> = LazyLock::new(|| {
            let ignored = dynamic_ignored::SETTINGS.iter().map(|row| row.dynamic().ignored());
            broker::SETTINGS.iter().copied().chain(ignored).collect()
        });
        match self {
            Level::Broker => &OF_A_BROKER,
            Level::Topic => topic::SETTINGS,
            Level::Group => group::SETTINGS,
        }
    }

    pub fn find(self, name: &str) -> Option<&'static Definition> {
        static BY_NAME: LazyLock<[HashMap<&str, &Definition>; 3]> = LazyLock::new(|| {
            [Level::Broker, Level::Topic, Level::Group]
                .map(|level| level.definitions().iter().map(|row| (row.name, row)).collect())
        });
        BY_NAME[self as usize].get(name).copied()
    }

    /// Why `name` is not a setting of this level, with the name that was probably meant.
    pub(super) fn explain_unknown(self, name: &str) -> String {
        /// Longer names get no suggestion. No real name is nearly this long, and an edit distance costs the
        /// product of the two lengths.
        const MAX_COMPARED_BYTES: usize = 100;
        const MAX_TYPOS: usize = 3;
        let topic_settings = Level::Topic.definitions().iter();
        let mut counterparts = topic_settings.filter_map(|row| Some((row.name, row.fallback?.0)));
        let counterpart = match self {
            Level::Broker => counterparts.find(|&(topic, _)| topic == name).map(|(_, broker)| broker),
            Level::Topic => counterparts.find(|&(_, broker)| broker == name).map(|(topic, _)| topic),
            Level::Group => None,
        };
        let nearest = || {
            let rows = self.definitions().iter().filter(|_| name.len() <= MAX_COMPARED_BYTES);
            let (typos, nearest) = rows.map(|row| (strsim::osa_distance(name, row.name), row.name)).min()?;
            (typos <= MAX_TYPOS).then_some(nearest)
        };
        let level = format!("{self:?}").to_lowercase();
        match counterpart.or_else(nearest) {
            Some(meant) => format!("is not a {level} setting of Kafka; did you mean {meant}?"),
            None => format!("is not a {level} setting of Kafka"),
        }
    }
}

const fn flag(name: &'static str, default: bool) -> Definition {
    Definition::new(name, Kind::Boolean, Some(if default { "true" } else { "false" }))
}

const fn short(name: &'static str, default: &'static str) -> Definition {
    Definition::new(name, Kind::Short, Some(default))
}

const fn int(name: &'static str, default: &'static str) -> Definition {
    Definition::new(name, Kind::Int, Some(default))
}

const fn long(name: &'static str, default: &'static str) -> Definition {
    Definition::new(name, Kind::Long, Some(default))
}

const fn double(name: &'static str, default: &'static str) -> Definition {
    Definition::new(name, Kind::Double, Some(default))
}

const fn text(name: &'static str, default: &'static str) -> Definition {
    Definition::new(name, Kind::String, Some(default))
}

const fn list(name: &'static str, default: &'static str) -> Definition {
    Definition::new(name, Kind::List, Some(default))
}

/// A setting with no default.
const fn unset(name: &'static str, kind: Kind) -> Definition {
    Definition::new(name, kind, None)
}
