//! What the transaction coordinator does with each request, and how its markers get to their partitions.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

use super::Process;
use super::coordinator::{CoordinatorEnv, SimCoordinator, Simulated};
use crate::batch::Marker;
use crate::shard::Wait;
use crate::simulation::message::{SimCall, SimRequest, SimResponse, TxnRequest};
use crate::simulation::{SimContext, SimPartitionId};
use crate::txn::{self, PendingMarkers, TxnCoordinator, TxnPartitions};

impl Simulated for TxnCoordinator {
    fn empty(process: &Process, _world: &mut SimContext) -> Self {
        TxnCoordinator::new(process.config.transactions)
    }

    fn response((): ()) -> SimResponse {
        SimResponse::Done
    }
}

impl SimCoordinator<TxnCoordinator> {
    pub fn serve(&mut self, host: &mut CoordinatorEnv<'_>, call: SimCall, id: &str, request: TxnRequest) {
        let wait = if matches!(request, TxnRequest::Verify(..)) { Wait::Loaded } else { Wait::Written };
        self.submit(host, call, wait, |transactions, step, _, _| {
            match request {
                TxnRequest::Init(init) => {
                    return transactions.init(step, id, init).map(SimResponse::Initialised);
                }
                TxnRequest::Add(producer, parts) => {
                    let mut partitions = TxnPartitions::new();
                    for (topic, index) in parts.into_iter().map(SimPartitionId::name) {
                        partitions.entry(topic.to_owned()).or_default().insert(index);
                    }
                    transactions.add_partitions(step, id, producer, &partitions)?;
                }
                TxnRequest::Verify(producer, part) => {
                    transactions.verify(id, producer, part.name().0, part.name().1)?
                }
                TxnRequest::End { producer, commit } => transactions.end(step, id, producer, commit)?,
            }
            Ok(SimResponse::Done)
        });
    }
}

/// The markers that a coordinator has yet to see replicated, each with its attempt in flight.
#[derive(Default)]
pub(super) struct Markers(BTreeMap<String, (Marker, BTreeMap<SimPartitionId, Option<SimCall>>)>);

impl Markers {
    pub fn tick(
        &mut self,
        coordinator: Option<&mut SimCoordinator<TxnCoordinator>>,
        host: &mut CoordinatorEnv<'_>,
    ) {
        let epoch = coordinator.as_ref().map(|coordinator| coordinator.leader_epoch);
        self.0.retain(|_, (marker, _)| Some(marker.coordinator_epoch) == epoch);
        let Some(coordinator) = coordinator else { return };
        for PendingMarkers { id, marker, partitions } in
            coordinator.shard.machine().take_pending_markers(coordinator.leader_epoch)
        {
            let is_named = |part: &SimPartitionId| {
                partitions.iter().any(|(topic, index)| (topic.as_str(), *index) == part.name())
            };
            self.0.insert(
                id,
                (marker, SimPartitionId::all().filter(is_named).map(|part| (part, None)).collect()),
            );
        }
        self.0.retain(|id, (marker, unmarked)| {
            for (part, attempt) in unmarked.iter_mut() {
                if attempt.is_none_or(|call| call.deadline <= host.world.now) {
                    *attempt = host.process.ask(
                        SimPartitionId::Transactions,
                        *part,
                        SimRequest::Mark(*marker),
                        host.world,
                    );
                }
            }
            if unmarked.is_empty() {
                coordinator.submit(host, SimCall::UNANSWERED, Wait::Loaded, |transactions, step, _, _| {
                    transactions.markers_written(step, id);
                    Ok(SimResponse::Done)
                });
            }
            !unmarked.is_empty()
        });
    }

    pub fn on_response(&mut self, call: SimCall, result: Result<(), ResponseError>) {
        for (_, unmarked) in self.0.values_mut() {
            unmarked.retain(|_, attempt| {
                attempt.take_if(|it| *it == call).is_none() || !txn::is_marker_settled(result)
            });
        }
    }
}
