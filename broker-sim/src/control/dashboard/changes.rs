//! The dashboard's list of changes to brokers, leaders and ISRs. They are found by comparing each snapshot of
//! the cluster with the previous one.

use std::collections::{BTreeMap, VecDeque};

use serde::Serialize;

use crate::{BrokerInfo, PartitionInfo, TopicInfo};

const KEPT_CHANGES: usize = 200;
/// How many topics or partitions an event names. It only counts the rest, since one kill can affect
/// thousands.
const NAMED: usize = 3;

#[derive(Clone, Serialize)]
pub(super) struct ClusterEvent {
    number: u64,
    at_ms: u64,
    #[serde(flatten)]
    kind: EventKind,
    #[serde(flatten)]
    subjects: Subjects,
}

/// The variants are ordered so that a cause sorts before its effects.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(tag = "kind", content = "broker", rename_all = "kebab-case")]
enum EventKind {
    Down(i32),
    Fenced(i32),
    Running(i32),
    Created,
    Deleted,
    LeftIsr(i32),
    JoinedIsr(i32),
    Leads(i32),
    Leaderless,
}

/// The topics or partitions that an event affects.
#[derive(Clone, Default, Serialize)]
struct Subjects {
    names: Vec<String>,
    more: usize,
}

#[derive(Default)]
pub(super) struct ChangeLog {
    last_snapshot: Option<ClusterSnapshot>,
    changes: VecDeque<ClusterEvent>,
}

struct ClusterSnapshot {
    brokers: Vec<EventKind>,
    topics: BTreeMap<String, Vec<LeaderAndIsr>>,
}

struct LeaderAndIsr {
    leader: Option<i32>,
    isr: Vec<i32>,
}

impl ChangeLog {
    pub fn note(&mut self, at_ms: u64, brokers: &[BrokerInfo], topics: &[TopicInfo]) {
        let snapshot = ClusterSnapshot::new(brokers, topics);
        let found =
            self.last_snapshot.as_ref().map(|before| snapshot.differences(before)).unwrap_or_default();
        self.last_snapshot = Some(snapshot);
        for (kind, subjects) in found.0 {
            let number = self.changes.front().map_or(0, |newest| newest.number + 1);
            self.changes.push_front(ClusterEvent { number, at_ms, kind, subjects });
        }
        self.changes.truncate(KEPT_CHANGES);
    }

    pub fn newest_first(&self) -> Vec<ClusterEvent> {
        self.changes.iter().cloned().collect()
    }
}

impl ClusterSnapshot {
    fn new(brokers: &[BrokerInfo], topics: &[TopicInfo]) -> Self {
        let state = |broker: &BrokerInfo| match (broker.running, broker.fenced) {
            (false, _) => EventKind::Down(broker.id),
            (true, true) => EventKind::Fenced(broker.id),
            (true, false) => EventKind::Running(broker.id),
        };
        let leadership = |it: &PartitionInfo| LeaderAndIsr { leader: it.leader, isr: it.isr.clone() };
        let topics =
            topics.iter().map(|it| (it.name.clone(), it.partitions.iter().map(leadership).collect()));
        ClusterSnapshot { brokers: brokers.iter().map(state).collect(), topics: topics.collect() }
    }

    fn differences(&self, before: &ClusterSnapshot) -> Differences {
        let states = self.brokers.iter().filter(|state| !before.brokers.contains(state));
        let mut found = Differences(states.map(|state| (*state, Subjects::default())).collect());
        for name in before.topics.keys().filter(|name| !self.topics.contains_key(*name)) {
            found.add(EventKind::Deleted, || name.clone());
        }
        // List the user's topics before the internal ones, since only the first few are named.
        let (internal, own): (Vec<_>, Vec<_>) =
            self.topics.iter().partition(|(name, _)| name.starts_with("__"));
        for (name, partitions) in own.into_iter().chain(internal) {
            let Some(earlier) = before.topics.get(name) else {
                found.add(EventKind::Created, || name.clone());
                continue;
            };
            for (index, (now, then)) in partitions.iter().zip(earlier).enumerate() {
                now.since(then).for_each(|kind| found.add(kind, || format!("{name}-{index}")));
            }
        }
        found
    }
}

impl LeaderAndIsr {
    fn since(&self, then: &LeaderAndIsr) -> impl Iterator<Item = EventKind> {
        let left = then.isr.iter().filter(|id| !self.isr.contains(id)).map(|id| EventKind::LeftIsr(*id));
        let joined = self.isr.iter().filter(|id| !then.isr.contains(id)).map(|id| EventKind::JoinedIsr(*id));
        let elected =
            (self.leader != then.leader).then(|| self.leader.map_or(EventKind::Leaderless, EventKind::Leads));
        left.chain(joined).chain(elected)
    }
}

#[derive(Default)]
struct Differences(BTreeMap<EventKind, Subjects>);

impl Differences {
    fn add(&mut self, kind: EventKind, name: impl FnOnce() -> String) {
        let subjects = self.0.entry(kind).or_default();
        if subjects.names.len() < NAMED {
            subjects.names.push(name());
        } else {
            subjects.more += 1;
        }
    }
}
