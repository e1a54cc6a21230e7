//! An idempotent producer.

use kafka_protocol::ResponseError;

use super::Client;
use crate::shard;
use crate::simulation::checker::Operation;
use crate::simulation::message::{Request, Response};
use crate::simulation::node::Stamp;
use crate::simulation::{Part, Surroundings};

pub(in crate::simulation) struct Producer {
    part: Part,
    acks_all: bool,
    stamp: Stamp,
    /// The value being sent.
    value: u64,
    /// An earlier attempt at it may have been written.
    is_in_doubt: bool,
}

impl Producer {
    pub fn new(part: Part, acks_all: bool, world: &mut Surroundings) -> Self {
        let stamp = Stamp {
            producer: shard::Producer { id: world.serial() as i64, epoch: 0 },
            sequence: 0,
            is_transactional: false,
        };
        Producer { part, acks_all, stamp, value: world.serial(), is_in_doubt: false }
    }
}

impl Client for Producer {
    fn part(&self) -> Part {
        self.part
    }

    fn request(&mut self, _leader_epoch: i32, _world: &mut Surroundings) -> Request {
        Request::Produce {
            value: self.value,
            stamp: self.stamp,
            acks_all: self.acks_all,
            transactional_id: None,
        }
    }

    fn on_response(&mut self, result: Result<Response, ResponseError>, world: &mut Surroundings) -> bool {
        match result {
            Ok(Response::Written(record)) => {
                world.count("sends acknowledged");
                world.history.record(Operation::Acknowledged { process: self.stamp.producer.id, record });
                self.stamp.sequence += 1;
            }
            Ok(other) => unreachable!("{other:?} does not answer a send"),
            Err(ResponseError::NotEnoughReplicas) if !self.is_in_doubt => {
                world.count("sends refused");
                world.history.record(Operation::Refused { value: self.value });
            }
            // The log has lost what came before. Whether it has this value stays unknown.
            Err(ResponseError::OutOfOrderSequenceNumber) => self.reincarnate(world),
            Err(_) => {
                self.is_in_doubt = true;
                return false;
            }
        }
        (self.value, self.is_in_doubt) = (world.serial(), false);
        result.is_ok()
    }

    fn reincarnate(&mut self, world: &mut Surroundings) {
        *self = Producer::new(self.part, self.acks_all, world);
    }
}
