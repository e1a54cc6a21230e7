//! Consumer groups and their offsets, as one state machine for each partition of `__consumer_offsets`.
//!
//! Requests and `now` go in; records, replies and the next deadline come out. The same events give the same
//! effects, because maps are ordered and ids come from a seed.

mod admin;
mod classic;
mod commit;
mod committed;
mod config;
mod consumer;
mod context;
mod embedded;
mod identity;
mod membership;
mod offsets;
mod pending;
mod record;
mod state;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use admin::MemberSummary;
pub(crate) use config::GroupConfig;
pub(crate) use context::{ClientInfo, GroupReply};
pub(crate) use identity::MemberRef;
pub(crate) use membership::Join;
pub(crate) use pending::MarkerGuard;
pub use state::{GroupProtocol, GroupState};

use crate::batch::Marker;
use crate::config::Settings;
use crate::shard::schema::Malformed;
use crate::shard::{self, NEVER, StateMachine, StateRecord};
use classic::ClassicGroup;
use committed::CommittedOffset;
use consumer::ConsumerGroup;
use context::Context;
use offsets::Offsets;
use record::Key;

type GroupStep<'a> = shard::Step<'a, GroupReply>;

#[derive(Debug)]
enum Group {
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
}

impl Group {
    fn is_empty(&self) -> bool {
        self.state() == GroupState::Empty
    }

    fn state(&self) -> GroupState {
        match self {
            Group::Classic(group) => group.state(),
            Group::Consumer(group) => group.state(),
        }
    }

    /// Writes a tombstone for each of the group's records, but not for its offsets.
    fn erase(self, cx: &mut Context<'_>) {
        match self {
            Group::Classic(_) => cx.erase(Key::ClassicGroup),
            Group::Consumer(group) => group.erase(cx),
        }
    }
}

/// The groups that hash to one partition of `__consumer_offsets`.
pub(crate) struct GroupCoordinator {
    config: GroupConfig,
    rng: fastrand::Rng,
    groups: BTreeMap<String, Group>,
    offsets: Offsets,
    /// When each group's timer next fires. That is never later than the group's earliest deadline, but may be
    /// sooner: a heartbeat only extends its member's deadline, and the group checks all deadlines when the
    /// timer fires.
    timers: BTreeMap<String, i64>,
    timers_by_time: BTreeSet<(i64, String)>,
    next_expiry_check: i64,
}

impl GroupCoordinator {
    /// Member ids are generated from `seed`, so no two coordinators may use the same one.
    pub fn new(config: GroupConfig, seed: u64) -> Self {
        GroupCoordinator {
            config,
            rng: fastrand::Rng::with_seed(seed),
            groups: BTreeMap::new(),
            offsets: Offsets::default(),
            timers: BTreeMap::new(),
            timers_by_time: BTreeSet::new(),
            next_expiry_check: NEVER,
        }
    }

    pub fn reconfigure(&mut self, settings: &Settings) {
        if self.config.settings != *settings {
            self.config = GroupConfig::new(settings);
        }
    }

    /// Lets `change` create, alter, replace or delete one group.
    fn update<R>(
        &mut self,
        step: &mut GroupStep<'_>,
        group_id: &str,
        change: impl FnOnce(&mut Context<'_>, &mut Option<Group>, &mut Offsets) -> R,
    ) -> R {
        let (key, mut slot) = self.groups.remove_entry(group_id).unzip();
        let mut cx = Context {
            group_id,
            now: step.now,
            config: &self.config,
            catalog: step.catalog,
            effects: &mut step.effects,
            rng: &mut self.rng,
            timer: NEVER,
        };
        let result = change(&mut cx, &mut slot, &mut self.offsets);
        let timer = cx.timer;
        if let Some(group) = slot {
            self.groups.insert(key.unwrap_or_else(|| group_id.to_owned()), group);
            self.set_timer(group_id, timer);
            let next_check = step.now.saturating_add(self.config.offsets_retention_check_interval_ms);
            self.next_expiry_check = self.next_expiry_check.min(next_check);
        }
        result
    }

    fn update_all(
        &mut self,
        step: &mut GroupStep<'_>,
        change: impl Fn(&mut Context<'_>, &mut Option<Group>, &mut Offsets),
    ) {
        for group_id in self.groups.keys().cloned().collect::<Vec<_>>() {
            self.update(step, &group_id, &change);
        }
    }

    fn set_timer(&mut self, group_id: &str, time: i64) {
        let previous = self.timers.get(group_id).copied().unwrap_or(NEVER);
        if time < previous {
            self.timers_by_time.remove(&(previous, group_id.to_owned()));
            self.timers_by_time.insert((time, group_id.to_owned()));
            self.timers.insert(group_id.to_owned(), time);
        }
    }

    fn replay_consumer(
        &mut self,
        group_id: String,
        key: Key<'_>,
        value: Option<&[u8]>,
    ) -> Result<(), Malformed> {
        match (self.groups.get_mut(&group_id), &key, value) {
            (Some(Group::Consumer(_)), Key::GroupEpoch, None) => drop(self.groups.remove(&group_id)),
            (Some(Group::Consumer(group)), ..) => group.replay(key, value)?,
            // Compaction has already removed the record that this tombstone deletes.
            (_, _, None) => {}
            (_, _, Some(_)) => {
                let mut group = ConsumerGroup::new();
                group.replay(key, value)?;
                self.groups.insert(group_id, Group::Consumer(group));
            }
        }
        Ok(())
    }
}

impl StateMachine for GroupCoordinator {
    type Reply = GroupReply;

    fn replay(&mut self, record: StateRecord, transaction: Option<i64>) -> Result<(), Malformed> {
        let Some((group_id, key)) = Key::decode(&record.key)? else { return Ok(()) };
        match (key, record.value.as_deref()) {
            (Key::Offset { topic, partition }, value) => {
                let value = value.map(CommittedOffset::decode).transpose()?;
                self.offsets.replay((group_id, topic.into_owned(), partition), value, transaction);
            }
            (Key::ClassicGroup, Some(value)) => {
                self.groups.insert(group_id, Group::Classic(ClassicGroup::decode(value)?));
            }
            (Key::ClassicGroup, None) => {
                if let Some(Group::Classic(_)) = self.groups.get(&group_id) {
                    self.groups.remove(&group_id);
                }
            }
            (key, value) => self.replay_consumer(group_id, key, value)?,
        }
        Ok(())
    }

    fn replay_marker(&mut self, marker: Marker) {
        self.offsets.replay_marker(marker);
    }

    fn loaded(&mut self, step: &mut GroupStep<'_>, _end_offset: i64) {
        self.offsets.pending.invalidate_guards(self.rng.u64(..));
        // A group that has only ever stored offsets has no record of its own.
        for group_id in self.offsets.group_ids() {
            self.groups.entry(group_id.to_owned()).or_insert_with(|| Group::Classic(ClassicGroup::default()));
        }
        self.update_all(step, |cx, slot, _| match slot {
            Some(Group::Classic(group)) => group.loaded(cx),
            Some(Group::Consumer(group)) => group.loaded(cx),
            None => {}
        });
        self.topics_changed(step);
    }

    fn topics_changed(&mut self, step: &mut GroupStep<'_>) {
        self.update_all(step, |cx, slot, offsets| {
            let catalog = cx.catalog;
            offsets.delete_where(cx, |topic, committed| !committed.topic_exists(topic, catalog));
            if let Some(Group::Consumer(group)) = slot {
                group.topics_changed();
            }
        });
    }

    fn next_deadline(&self) -> i64 {
        self.timers_by_time.first().map_or(NEVER, |(time, _)| *time).min(self.next_expiry_check)
    }

    fn on_timer(&mut self, step: &mut GroupStep<'_>) {
        let later = self.timers_by_time.split_off(&(step.now + 1, String::new()));
        for (_, group_id) in std::mem::replace(&mut self.timers_by_time, later) {
            self.timers.remove(&group_id);
            self.update(step, &group_id, |cx, slot, _| membership::on_timer(cx, slot));
        }
        if self.next_expiry_check <= step.now {
            self.next_expiry_check = NEVER;
            self.offsets.pending.invalidate_guards(self.rng.u64(..));
            self.update_all(step, commit::expire);
        }
    }

    fn appended(&mut self, end_offset: i64) {
        self.offsets.appended(end_offset);
    }

    fn undo(&mut self, record_count: usize) -> bool {
        self.offsets.undo() == record_count
    }

    fn replicated(&mut self, high_watermark: i64) {
        self.offsets.replicated(high_watermark);
    }
}
