//! An idempotent producer.

use kafka_protocol::ResponseError;

use super::SimClient;
use crate::shard;
use crate::simulation::checker::ClientOperation;
use crate::simulation::message::{SimRequest, SimResponse};
use crate::simulation::node::ProducerFields;
use crate::simulation::{SimContext, SimPartitionId};

pub(in crate::simulation) struct SimProducer {
    part: SimPartitionId,
    acks_all: bool,
    stamp: ProducerFields,
    /// The value being sent.
    value: u64,
    /// Whether an earlier attempt to send the value may have been written.
    is_in_doubt: bool,
}

impl SimProducer {
    pub fn new(part: SimPartitionId, acks_all: bool, world: &mut SimContext) -> Self {
        let stamp = ProducerFields {
            producer: shard::ProducerIdAndEpoch { id: world.serial() as i64, epoch: 0 },
            sequence: 0,
            is_transactional: false,
        };
        SimProducer { part, acks_all, stamp, value: world.serial(), is_in_doubt: false }
    }
}

impl SimClient for SimProducer {
    fn part(&self) -> SimPartitionId {
        self.part
    }

    fn request(&mut self, _leader_epoch: i32, _world: &mut SimContext) -> SimRequest {
        SimRequest::Produce {
            value: self.value,
            stamp: self.stamp,
            acks_all: self.acks_all,
            transactional_id: None,
        }
    }

    fn on_response(&mut self, result: Result<SimResponse, ResponseError>, world: &mut SimContext) -> bool {
        match result {
            Ok(SimResponse::Written(record)) => {
                world.count("sends acknowledged");
                world
                    .history
                    .record(ClientOperation::Acknowledged { process: self.stamp.producer.id, record });
                self.stamp.sequence += 1;
            }
            Ok(other) => unreachable!("{other:?} does not answer a send"),
            Err(ResponseError::NotEnoughReplicas) if !self.is_in_doubt => {
                world.count("sends refused");
                world.history.record(ClientOperation::Refused { value: self.value });
            }
            // The log has lost this producer's earlier batches. Whether it has this value stays unknown.
            Err(ResponseError::OutOfOrderSequenceNumber) => self.restart(world),
            Err(_) => {
                self.is_in_doubt = true;
                return false;
            }
        }
        (self.value, self.is_in_doubt) = (world.serial(), false);
        result.is_ok()
    }

    fn restart(&mut self, world: &mut SimContext) {
        *self = SimProducer::new(self.part, self.acks_all, world);
    }
}
