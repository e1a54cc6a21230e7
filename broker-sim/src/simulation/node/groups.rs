//! What the group coordinator does with each request.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::protocol::StrBytes;

use super::Process;
use super::coordinator::{CoordinatorEnv, SimCoordinator, Simulated};
use crate::group::{ClientInfo, GroupCoordinator, GroupReply, Join, MemberRef};
use crate::shard::{RequestId, Step, Wait};
use crate::simulation::checker::ObservedRecord;
use crate::simulation::message::{GroupRequest, SimCall, SimResponse};
use crate::simulation::{GROUP, SimContext, TOPIC, TOPIC_PARTITIONS};

impl Simulated for GroupCoordinator {
    fn empty(process: &Process, world: &mut SimContext) -> Self {
        GroupCoordinator::new(process.config.groups.clone(), world.rng.u64(..))
    }

    fn response(reply: GroupReply) -> SimResponse {
        match reply {
            GroupReply::Join(response) => SimResponse::Joined(response.into()),
            GroupReply::Sync(response) => SimResponse::Synced(response.into()),
        }
    }
}

impl SimCoordinator<GroupCoordinator> {
    pub fn serve(&mut self, host: &mut CoordinatorEnv<'_>, call: SimCall, request: GroupRequest) {
        let wait = match request {
            GroupRequest::Join(_) | GroupRequest::Sync(_) => Wait::Parked,
            GroupRequest::FetchOffsets { stable: false, .. } => Wait::Loaded,
            _ => Wait::Written,
        };
        let leader_epoch = self.leader_epoch;
        self.submit(host, call, wait, |groups, step, request_id, record| {
            decide(groups, step, request_id, request, leader_epoch, record)
        });
    }
}

fn decide(
    groups: &mut GroupCoordinator,
    step: &mut Step<'_, GroupReply>,
    request_id: RequestId,
    request: GroupRequest,
    leader_epoch: i32,
    record: ObservedRecord,
) -> Result<SimResponse, ResponseError> {
    const VERSION: i16 = 9;
    let client = &ClientInfo::default();
    match request {
        GroupRequest::Join(request) => {
            groups.join(step, &Join { request: &request, version: VERSION, client, request_id })
        }
        GroupRequest::Sync(request) => groups.sync(step, &request, request_id),
        GroupRequest::Heartbeat(request) => groups.heartbeat(step, &request)?,
        GroupRequest::ConsumerHeartbeat(request) => {
            return Ok(SimResponse::ConsumerHeartbeat(
                groups.consumer_heartbeat(step, &request, client, &Default::default())?.into(),
            ));
        }
        GroupRequest::Commit(request) => {
            groups.commit(step, &request, VERSION)?.into_iter().collect::<Result<(), _>>()?;
            return Ok(SimResponse::Committed { leader_epoch, record });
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
            return Ok(SimResponse::Offsets { leader_epoch, offsets });
        }
        GroupRequest::Evict { nth } => {
            let members =
                groups.summary(step.catalog, GROUP).map(|summary| summary.members).unwrap_or_default();
            if let Some(member) = members.get(nth) {
                groups.leave(step, GROUP, &[MemberRef { member_id: &member.member_id, instance_id: None }]);
            }
        }
    }
    Ok(SimResponse::Done)
}
