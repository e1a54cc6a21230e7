//! A tool that keeps fetching the group's offsets, and so is often the first to meet a new coordinator.

use kafka_protocol::ResponseError;

use super::Client;
use crate::simulation::checker::{Commit, Operation};
use crate::simulation::message::{GroupRequest, Request, Response};
use crate::simulation::{GROUP, Part, Surroundings};

#[derive(Default)]
pub(in crate::simulation) struct Monitor {
    /// The length of the history when the request in flight was sent.
    began: usize,
}

impl Client for Monitor {
    fn part(&self) -> Part {
        Part::Offsets
    }

    fn request(&mut self, _leader_epoch: i32, world: &mut Surroundings) -> Request {
        self.began = world.history.len();
        Request::Group(GroupRequest::FetchOffsets { group: GROUP.into(), stable: world.chance(10) }.into())
    }

    fn on_response(&mut self, result: Result<Response, ResponseError>, world: &mut Surroundings) -> bool {
        let Ok(Response::Offsets { leader_epoch, offsets }) = result else { return false };
        let commits = offsets.into_iter().map(|(partition, offset)| Commit { partition, offset }).collect();
        world.history.record(Operation::FetchedOffsets { began: self.began, leader_epoch, commits });
        true
    }
}
