//! The context of one group during a step of the state machine.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{JoinGroupResponse, SyncGroupResponse};
use uuid::Uuid;

use super::GroupConfig;
use super::config::ConsumerTiming;
use super::record::{Key, Value};
use crate::config::ConfigResource;
use crate::random::seeded_id;
use crate::shard::{Catalog, Effects, RequestId};
use crate::strings::text;

/// Who sent a request.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct ClientInfo {
    pub id: String,
    /// As Java prints an address: `/127.0.0.1`.
    pub host: String,
}

/// The response to a request that may be parked until other members act.
#[derive(Debug)]
pub(crate) enum GroupReply {
    Join(JoinGroupResponse),
    Sync(SyncGroupResponse),
}

pub(super) struct Context<'a> {
    pub group_id: &'a str,
    pub now: i64,
    pub config: &'a GroupConfig,
    pub catalog: &'a dyn Catalog,
    pub(super) effects: &'a mut Effects<GroupReply>,
    pub(super) rng: &'a mut fastrand::Rng,
    /// The earliest deadline set during this step.
    pub(super) timer: i64,
}

impl Context<'_> {
    /// A deadline `delay_ms` from now, at which the group will be woken.
    pub fn after(&mut self, delay_ms: impl Into<i64>) -> i64 {
        let deadline = self.now.saturating_add(delay_ms.into());
        self.wake_at(deadline);
        deadline
    }

    pub fn wake_at(&mut self, deadline: i64) {
        self.timer = self.timer.min(deadline);
    }

    pub fn write(&mut self, key: Key<'_>, value: Value) {
        self.effects.records.push(key.record(self.group_id, Some(value)));
    }

    pub fn erase(&mut self, key: Key<'_>) {
        self.effects.records.push(key.record(self.group_id, None));
    }

    pub fn answer_join(&mut self, request_id: RequestId, response: JoinGroupResponse) {
        self.effects.replies.push((request_id, GroupReply::Join(response)));
    }

    pub fn refuse_join(&mut self, request_id: RequestId, member_id: &str, error: ResponseError) {
        let response = JoinGroupResponse::default().with_member_id(text(member_id));
        self.answer_join(request_id, response.with_error_code(error.code()));
    }

    pub fn answer_sync(&mut self, request_id: RequestId, response: Result<SyncGroupResponse, ResponseError>) {
        let error_response =
            |error: ResponseError| SyncGroupResponse::default().with_error_code(error.code());
        self.effects.replies.push((request_id, GroupReply::Sync(response.unwrap_or_else(error_response))));
    }

    /// The broker's timing for consumer groups, unless this group has settings of its own.
    pub fn consumer_timing(&self) -> ConsumerTiming {
        match self.catalog.overrides(&ConfigResource::Group(self.group_id.to_owned())) {
            Some(overrides) => ConsumerTiming::new(&self.config.settings, overrides),
            None => self.config.consumer_timing,
        }
    }

    pub fn random_id(&mut self) -> Uuid {
        seeded_id(self.rng)
    }
}
