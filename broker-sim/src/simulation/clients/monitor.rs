//! A tool that keeps fetching the group's offsets, and so is often the first to meet a new coordinator.

use kafka_protocol::ResponseError;

use super::SimClient;
use crate::simulation::checker::{ClientOperation, Commit};
use crate::simulation::message::{GroupRequest, SimRequest, SimResponse};
use crate::simulation::{GROUP, SimContext, SimPartitionId};

#[derive(Default)]
pub(in crate::simulation) struct Monitor {
    /// The length of the history when the request in flight was sent.
    began: usize,
}

impl SimClient for Monitor {
    fn part(&self) -> SimPartitionId {
        SimPartitionId::Offsets
    }

    fn request(&mut self, _leader_epoch: i32, world: &mut SimContext) -> SimRequest {
        self.began = world.history.len();
        SimRequest::Group(GroupRequest::FetchOffsets { group: GROUP.into(), stable: world.chance(10) }.into())
    }

    fn on_response(&mut self, result: Result<SimResponse, ResponseError>, world: &mut SimContext) -> bool {
        let Ok(SimResponse::Offsets { leader_epoch, offsets }) = result else { return false };
        let commits = offsets.into_iter().map(|(partition, offset)| Commit { partition, offset }).collect();
        world.history.record(ClientOperation::FetchedOffsets { began: self.began, leader_epoch, commits });
        true
    }
}
