//! What has happened to brokers, leaders and ISRs, found by comparing each look at the cluster with the last.

use std::collections::{BTreeMap, VecDeque};

use serde::Serialize;

use crate::{BrokerInfo, PartitionInfo, TopicInfo};

const KEPT_CHANGES: usize = 200;
/// One kill can touch thousands of partitions. A change names this many, and counts the rest.
const NAMED: usize = 3;

#[derive(Clone, Serialize)]
pub(super) struct Change {
    number: u64,
    at_ms: u64,
    #[serde(flatten)]
    kind: Kind,
    #[serde(flatten)]
    subjects: Subjects,
}

/// In the order in which one leads to another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(tag = "kind", content = "broker", rename_all = "kebab-case")]
enum Kind {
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

/// Topics or partitions.
#[derive(Clone, Default, Serialize)]
struct Subjects {
    names: Vec<String>,
    more: usize,
}

#[derive(Default)]
pub(super) struct ChangeLog {
    last_look: Option<Look>,
    changes: VecDeque<Change>,
}

struct Look {
    brokers: Vec<Kind>,
    topics: BTreeMap<String, Vec<Leadership>>,
}

struct Leadership {
    leader: Option<i32>,
    isr: Vec<i32>,
}

impl ChangeLog {
    pub fn note(&mut self, at_ms: u64, brokers: &[BrokerInfo], topics: &[TopicInfo]) {
        let look = Look::new(brokers, topics);
        let found = self.last_look.as_ref().map(|before| look.differences(before)).unwrap_or_default();
        self.last_look = Some(look);
        for (kind, subjects) in found.0 {
            let number = self.changes.front().map_or(0, |newest| newest.number + 1);
            self.changes.push_front(Change { number, at_ms, kind, subjects });
        }
        self.changes.truncate(KEPT_CHANGES);
    }

    pub fn newest_first(&self) -> Vec<Change> {
        self.changes.iter().cloned().collect()
    }
}

impl Look {
    fn new(brokers: &[BrokerInfo], topics: &[TopicInfo]) -> Self {
        let state = |broker: &BrokerInfo| match (broker.running, broker.fenced) {
            (false, _) => Kind::Down(broker.id),
            (true, true) => Kind::Fenced(broker.id),
            (true, false) => Kind::Running(broker.id),
        };
        let leadership = |it: &PartitionInfo| Leadership { leader: it.leader, isr: it.isr.clone() };
        let topics =
            topics.iter().map(|it| (it.name.clone(), it.partitions.iter().map(leadership).collect()));
        Look { brokers: brokers.iter().map(state).collect(), topics: topics.collect() }
    }

    fn differences(&self, before: &Look) -> Differences {
        let states = self.brokers.iter().filter(|state| !before.brokers.contains(state));
        let mut found = Differences(states.map(|state| (*state, Subjects::default())).collect());
        for name in before.topics.keys().filter(|name| !self.topics.contains_key(*name)) {
            found.add(Kind::Deleted, || name.clone());
        }
        // Users' topics come first, so that those are the ones named.
        let (internal, own): (Vec<_>, Vec<_>) =
            self.topics.iter().partition(|(name, _)| name.starts_with("__"));
        for (name, partitions) in own.into_iter().chain(internal) {
            let Some(earlier) = before.topics.get(name) else {
                found.add(Kind::Created, || name.clone());
                continue;
            };
            for (index, (now, then)) in partitions.iter().zip(earlier).enumerate() {
                now.since(then).for_each(|kind| found.add(kind, || format!("{name}-{index}")));
            }
        }
        found
    }
}

impl Leadership {
    fn since(&self, then: &Leadership) -> impl Iterator<Item = Kind> {
        let left = then.isr.iter().filter(|id| !self.isr.contains(id)).map(|id| Kind::LeftIsr(*id));
        let joined = self.isr.iter().filter(|id| !then.isr.contains(id)).map(|id| Kind::JoinedIsr(*id));
        let elected = (self.leader != then.leader).then(|| self.leader.map_or(Kind::Leaderless, Kind::Leads));
        left.chain(joined).chain(elected)
    }
}

#[derive(Default)]
struct Differences(BTreeMap<Kind, Subjects>);

impl Differences {
    fn add(&mut self, kind: Kind, name: impl FnOnce() -> String) {
        let subjects = self.0.entry(kind).or_default();
        if subjects.names.len() < NAMED {
            subjects.names.push(name());
        } else {
            subjects.more += 1;
        }
    }
}
