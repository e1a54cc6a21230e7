//! What the group coordinator does with each request.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::protocol::StrBytes;

use super::Process;
use super::coordinator::{Coordinator, Place, Simulated};
use crate::group::{Client, GroupCoordinator, Identity, Join, Reply};
use crate::shard::{Step, Ticket, Wait};
use crate::simulation::checker::Sighting;
use crate::simulation::message::{Call, GroupRequest, Response};
use crate::simulation::{GROUP, Surroundings, TOPIC, TOPIC_PARTITIONS};

impl Simulated for GroupCoordinator {
    fn empty(process: &Process, world: &mut Surroundings) -> Self {
        GroupCoordinator::new(process.config.groups.clone(), world.rng.u64(..))
    }

    fn response(reply: Reply) -> Response {
        match reply {
            Reply::Join(response) => Response::Joined(response.into()),
            Reply::Sync(response) => Response::Synced(response.into()),
        }
    }
}

impl Coordinator<GroupCoordinator> {
    pub fn serve(&mut self, place: &mut Place<'_>, call: Call, request: GroupRequest) {
        let wait = match request {
            GroupRequest::Join(_) | GroupRequest::Sync(_) => Wait::Parked,
            GroupRequest::FetchOffsets { stable: false, .. } => Wait::Loaded,
            _ => Wait::Written,
        };
        let leader_epoch = self.leader_epoch;
        self.submit(place, call, wait, |groups, step, ticket, record| {
            decide(groups, step, ticket, request, leader_epoch, record)
        });
    }
}

fn decide(
    groups: &mut GroupCoordinator,
    step: &mut Step<'_, Reply>,
    ticket: Ticket,
    request: GroupRequest,
    leader_epoch: i32,
    record: Sighting,
) -> Result<Response, ResponseError> {
    const VERSION: i16 = 9;
    let client = &Client::default();
    match request {
        GroupRequest::Join(request) => {
            groups.join(step, &Join { request: &request, version: VERSION, client, ticket })
        }
        GroupRequest::Sync(request) => groups.sync(step, &request, ticket),
        GroupRequest::Heartbeat(request) => groups.heartbeat(step, &request)?,
        GroupRequest::ConsumerHeartbeat(request) => {
            return Ok(Response::ConsumerHeartbeat(
                groups.consumer_heartbeat(step, &request, client, &Default::default())?.into(),
            ));
        }
        GroupRequest::Commit(request) => {
            groups.commit(step, &request, VERSION)?.into_iter().collect::<Result<(), _>>()?;
            return Ok(Response::Committed { leader_epoch, record });
        }
        GroupRequest::CommitInTransaction { request, producer, guard } => {
            groups
                .commit_in_transaction(step, &request, producer, guard)?
                .into_iter()
                .collect::<Result<(), _>>()?;
        }
        GroupRequest::Mark(marker) => groups.end_transaction(step, marker),
        GroupRequest::FetchOffsets { group, stable } => {
            let topic = OffsetFetchRequestTopics::default().with_name(StrBytes::from(TOPIC).into());
            let topic = topic.with_partition_indexes((0..TOPIC_PARTITIONS).collect());
            let request =
                OffsetFetchRequestGroup::default().with_group_id(group.into()).with_topics(Some(vec![topic]));
            let mut offsets = Vec::new();
            for partition in groups.fetch_offsets(step.catalog, &request, stable)?.remove(0).partitions {
                ResponseError::try_from_code(partition.error_code).map_or(Ok(()), Err)?;
                offsets.extend(
                    (partition.committed_offset >= 0)
                        .then_some((partition.partition_index, partition.committed_offset)),
                );
            }
            return Ok(Response::Offsets { leader_epoch, offsets });
        }
        GroupRequest::Evict { nth } => {
            let members =
                groups.summary(step.catalog, GROUP).map(|summary| summary.members).unwrap_or_default();
            if let Some(member) = members.get(nth) {
                groups.leave(step, GROUP, &[Identity { member_id: &member.member_id, instance_id: None }]);
            }
        }
    }
    Ok(Response::Done)
}
