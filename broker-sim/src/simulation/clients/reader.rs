//! A read_committed consumer with a fixed partition, which checks its position by leader epoch.

use kafka_protocol::ResponseError;

use super::Client;
use crate::simulation::checker::Operation;
use crate::simulation::message::{Request, Response};
use crate::simulation::{Part, Surroundings};

pub(in crate::simulation) struct Reader {
    part: Part,
    offset: i64,
    last_epoch: Option<i32>,
}

impl Reader {
    pub fn new(part: Part) -> Self {
        Reader { part, offset: 0, last_epoch: None }
    }
}

impl Client for Reader {
    fn part(&self) -> Part {
        self.part
    }

    fn request(&mut self, leader_epoch: i32, _world: &mut Surroundings) -> Request {
        Request::Read { leader_epoch, offset: self.offset, last_epoch: self.last_epoch }
    }

    fn on_response(&mut self, result: Result<Response, ResponseError>, world: &mut Surroundings) -> bool {
        match result {
            Ok(Response::Records { records, next }) => {
                let Some((offset, last_epoch)) = next else { return false };
                (self.offset, self.last_epoch) = (offset, Some(last_epoch));
                world.history.record(Operation::Polled { records });
                return true;
            }
            Ok(Response::Diverged(end)) => {
                world.count("readers sent back");
                (self.offset, self.last_epoch) = (self.offset.min(end.end_offset), Some(end.epoch));
            }
            Ok(other) => unreachable!("{other:?} does not answer a read"),
            Err(_) => {}
        }
        false
    }
}
