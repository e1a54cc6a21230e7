//! A read_committed consumer with a fixed partition, which checks its position by leader epoch.

use kafka_protocol::ResponseError;

use super::SimClient;
use crate::simulation::checker::ClientOperation;
use crate::simulation::message::{SimRequest, SimResponse};
use crate::simulation::{SimContext, SimPartitionId};

pub(in crate::simulation) struct SimConsumer {
    part: SimPartitionId,
    offset: i64,
    last_epoch: Option<i32>,
}

impl SimConsumer {
    pub fn new(part: SimPartitionId) -> Self {
        SimConsumer { part, offset: 0, last_epoch: None }
    }
}

impl SimClient for SimConsumer {
    fn part(&self) -> SimPartitionId {
        self.part
    }

    fn request(&mut self, leader_epoch: i32, _world: &mut SimContext) -> SimRequest {
        SimRequest::Read { leader_epoch, offset: self.offset, last_epoch: self.last_epoch }
    }

    fn on_response(&mut self, result: Result<SimResponse, ResponseError>, world: &mut SimContext) -> bool {
        match result {
            Ok(SimResponse::Records { records, next }) => {
                let Some((offset, last_epoch)) = next else { return false };
                (self.offset, self.last_epoch) = (offset, Some(last_epoch));
                world.history.record(ClientOperation::Polled { records });
                return true;
            }
            Ok(SimResponse::Diverged(end)) => {
                world.count("readers sent back");
                (self.offset, self.last_epoch) = (self.offset.min(end.end_offset), Some(end.epoch));
            }
            Ok(other) => unreachable!("{other:?} does not answer a read"),
            Err(_) => {}
        }
        false
    }
}
