//! The state of an app and its listeners, for probes and dashboards.

mod problems;

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::record::TopicName;

pub(crate) use problems::Problems;

/// The state of an app and its listeners at one moment. It serializes, so it can be served as it is.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Health {
    /// The app is not stopping, and every listener is [ready](ListenerHealth::is_ready).
    pub ready: bool,
    /// No listener has met a fatal error. When false, only a restart or a fix outside helps.
    pub live: bool,
    /// In the order in which they were registered.
    pub listeners: Vec<ListenerHealth>,
}

impl Health {
    /// The listener with this id.
    pub fn listener(&self, id: &str) -> Option<&ListenerHealth> {
        self.listeners.iter().find(|listener| listener.id == id)
    }
}

/// The state of one listener.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ListenerHealth {
    /// Its id.
    pub id: String,
    /// Its consumer group.
    pub group: String,
    /// Its stage in the life cycle.
    pub state: ListenerState,
    /// Its current problems, except stuck records, which are listed with their partitions.
    pub problems: Vec<Problem>,
    /// The partitions that it holds, retry topics included.
    pub partitions: Vec<PartitionHealth>,
}

impl ListenerHealth {
    /// Whether it is doing what it was asked to. A listener that was paused or stopped on purpose is ready.
    pub fn is_ready(&self) -> bool {
        let blocking = |problem: &Problem| {
            matches!(problem.kind, ProblemKind::Outage | ProblemKind::Unreachable | ProblemKind::Recovery)
        };
        !matches!(self.state, ListenerState::Starting | ListenerState::Failed)
            && !self.problems.iter().any(blocking)
    }

    /// The partition with this topic and number, if the listener holds it.
    pub fn partition(&self, topic: &str, partition: i32) -> Option<&PartitionHealth> {
        self.partitions.iter().find(|held| held.topic == *topic && held.partition == partition)
    }

    /// The first problem of this kind.
    pub fn problem(&self, kind: ProblemKind) -> Option<&Problem> {
        self.problems.iter().find(|problem| problem.kind == kind)
    }
}

/// A listener's stage in its life cycle.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ListenerState {
    /// It is joining its group.
    Starting,
    /// It is handling records, or waiting for some.
    Running,
    /// It keeps its partitions, and starts no handler.
    Paused,
    /// It has not been started, or was asked to stop.
    Stopped,
    /// It stopped by itself. A [`Fatal`](ProblemKind::Fatal) or [`Halted`](ProblemKind::Halted) problem says why.
    Failed,
}

/// The state of one partition that a listener holds.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct PartitionHealth {
    /// Its topic.
    pub topic: TopicName,
    /// Its number.
    pub partition: i32,
    /// The first offset that is not settled.
    pub position: i64,
    /// How far `position` is from the end of the log. `None` until the broker has said where that is.
    pub lag: Option<i64>,
    /// Records that have been fetched and not settled.
    pub unsettled: usize,
    /// It has more records waiting, and has reached its limit of unsettled records.
    pub window_full: bool,
    /// Its oldest record, if that has been unsettled for longer than `stuck_after`.
    pub stuck: Option<StuckRecord>,
}

/// A record that holds back its partition's commit.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct StuckRecord {
    /// Its offset.
    pub offset: i64,
    /// How long it has been the oldest unsettled record.
    pub age: Duration,
    /// The attempts that have failed. With none, it waits for its handler, its acknowledgment or its sends.
    pub attempts: u32,
    /// Why the last one failed, or that no broker has confirmed its sends.
    pub last_error: Option<String>,
}

/// Something that is wrong with a listener.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// The kind of problem.
    pub kind: ProblemKind,
    /// The details, in words.
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// The kinds of [`Problem`]. A problem is withdrawn once it is over, except a gap, which stays until a restart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ProblemKind {
    /// A fatal error has stopped the listener.
    Fatal,
    /// A record failed under `on_failure = stop`.
    Halted,
    /// One record after another has used up its attempts, so the listener now waits longer before it gives up on one.
    Outage,
    /// The cluster does not answer.
    Unreachable,
    /// A failed record cannot be dead-lettered, sent to a retry topic or recovered.
    Recovery,
    /// A topic or partition that the listener should read does not exist.
    MissingTopic,
    /// Commits are failing.
    Commit,
    /// Fetching is failing.
    Fetch,
    /// The listener has read nothing for `stuck_after`, though it has records to read or cannot tell.
    Stalled,
    /// Records were deleted before they were read, or the log was truncated or recreated.
    Gap,
}
