//! What the transaction coordinator does with each request, and how its markers get to their partitions.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

use super::Process;
use super::coordinator::{Coordinator, Place, Simulated};
use crate::batch::Marker;
use crate::shard::Wait;
use crate::simulation::message::{Call, Request, Response, TxnRequest};
use crate::simulation::{Part, Surroundings};
use crate::txn::{self, Ending, Partitions, TxnCoordinator};

impl Simulated for TxnCoordinator {
    fn empty(process: &Process, _world: &mut Surroundings) -> Self {
        TxnCoordinator::new(process.config.transactions)
    }

    fn response((): ()) -> Response {
        Response::Done
    }
}

impl Coordinator<TxnCoordinator> {
    pub fn serve(&mut self, place: &mut Place<'_>, call: Call, id: &str, request: TxnRequest) {
        let wait = if matches!(request, TxnRequest::Verify(..)) { Wait::Loaded } else { Wait::Written };
        self.submit(place, call, wait, |transactions, step, _, _| {
            match request {
                TxnRequest::Init(init) => {
                    return transactions.init(step, id, init).map(Response::Initialised);
                }
                TxnRequest::Add(producer, parts) => {
                    let mut partitions = Partitions::new();
                    for (topic, index) in parts.into_iter().map(Part::name) {
                        partitions.entry(topic.to_owned()).or_default().insert(index);
                    }
                    transactions.add_partitions(step, id, producer, &partitions)?;
                }
                TxnRequest::Verify(producer, part) => {
                    transactions.verify(id, producer, part.name().0, part.name().1)?
                }
                TxnRequest::End { producer, commit } => transactions.end(step, id, producer, commit)?,
            }
            Ok(Response::Done)
        });
    }
}

/// The markers that a coordinator has yet to see replicated, each with its attempt in flight.
#[derive(Default)]
pub(super) struct Markers(BTreeMap<String, (Marker, BTreeMap<Part, Option<Call>>)>);

impl Markers {
    pub fn tick(&mut self, coordinator: Option<&mut Coordinator<TxnCoordinator>>, place: &mut Place<'_>) {
        let epoch = coordinator.as_ref().map(|coordinator| coordinator.leader_epoch);
        self.0.retain(|_, (marker, _)| Some(marker.coordinator_epoch) == epoch);
        let Some(coordinator) = coordinator else { return };
        for Ending { id, marker, partitions } in
            coordinator.shard.machine().take_endings(coordinator.leader_epoch)
        {
            let is_named =
                |part: &Part| partitions.iter().any(|(topic, index)| (topic.as_str(), *index) == part.name());
            self.0.insert(id, (marker, Part::all().filter(is_named).map(|part| (part, None)).collect()));
        }
        self.0.retain(|id, (marker, unmarked)| {
            for (part, attempt) in unmarked.iter_mut() {
                if attempt.is_none_or(|call| call.deadline <= place.world.now) {
                    *attempt =
                        place.process.ask(Part::Transactions, *part, Request::Mark(*marker), place.world);
                }
            }
            if unmarked.is_empty() {
                coordinator.submit(place, Call::UNANSWERED, Wait::Loaded, |transactions, step, _, _| {
                    transactions.markers_written(step, id);
                    Ok(Response::Done)
                });
            }
            !unmarked.is_empty()
        });
    }

    pub fn on_response(&mut self, call: Call, result: Result<(), ResponseError>) {
        for (_, unmarked) in self.0.values_mut() {
            unmarked.retain(|_, attempt| {
                attempt.take_if(|it| *it == call).is_none() || !txn::is_marker_settled(result)
            });
        }
    }
}
