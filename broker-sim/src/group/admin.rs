//! Listing, describing and deleting groups.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response as consumer_describe;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;

use super::committed::CommittedOffset;
use super::context::ClientInfo;
use super::{Group, GroupCoordinator, GroupProtocol, GroupState, GroupStep, embedded};
use crate::error::ApiError;
use crate::shard::Catalog;
use crate::strings::text;

/// A group of either kind, with its replicated offsets.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct GroupDescription {
    pub protocol: GroupProtocol,
    pub state: GroupState,
    pub generation: i32,
    pub assignor: Option<String>,
    pub members: Vec<MemberSummary>,
    pub offsets: Vec<(String, i32, CommittedOffset)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct MemberSummary {
    pub member_id: String,
    pub instance_id: Option<String>,
    pub client: ClientInfo,
    pub partitions: Vec<(String, i32)>,
}

impl Group {
    fn protocol(&self) -> GroupProtocol {
        match self {
            Group::Classic(_) => GroupProtocol::Classic,
            Group::Consumer(_) => GroupProtocol::Consumer,
        }
    }
}

impl GroupCoordinator {
    pub fn has_group(&self, group_id: &str) -> bool {
        self.groups.contains_key(group_id)
    }

    pub fn list(&self) -> Vec<ListedGroup> {
        let listed = self.groups.iter().map(|(group_id, group)| {
            let protocol_type = match group {
                Group::Classic(group) => group.protocol_type.as_deref().unwrap_or_default(),
                Group::Consumer(_) => embedded::CONSUMER,
            };
            ListedGroup::default()
                .with_group_id(text(group_id))
                .with_protocol_type(text(protocol_type))
                .with_group_state(group.state().to_string().into())
                .with_group_type(group.protocol().to_string().into())
        });
        listed.collect()
    }

    pub fn describe_classic(&self, group_id: &str) -> Result<DescribedGroup, ApiError> {
        let Some(Group::Classic(group)) = self.groups.get(group_id) else {
            return Err(self.not_found(group_id, GroupProtocol::Classic));
        };
        let stable = group.state() == GroupState::Stable;
        let members = group.members.iter().map(|(member_id, member)| {
            DescribedGroupMember::default()
                .with_member_id(text(member_id))
                .with_group_instance_id(member.instance_id.as_deref().map(text))
                .with_client_id(text(&member.client.id))
                .with_client_host(text(&member.client.host))
                .with_member_metadata(if stable { group.metadata(member) } else { Default::default() })
                .with_member_assignment(member.assignment.clone())
        });
        Ok(DescribedGroup::default()
            .with_group_state(group.state().to_string().into())
            .with_protocol_type(text(group.protocol_type.as_deref().unwrap_or_default()))
            .with_protocol_data(text(group.protocol.as_deref().filter(|_| stable).unwrap_or_default()))
            .with_members(members.collect()))
    }

    pub fn describe_consumer(
        &self,
        catalog: &dyn Catalog,
        group_id: &str,
    ) -> Result<consumer_describe::DescribedGroup, ApiError> {
        match self.groups.get(group_id) {
            Some(Group::Consumer(group)) => Ok(group.describe(&self.config, catalog)),
            _ => Err(self.not_found(group_id, GroupProtocol::Consumer)),
        }
    }

    pub fn summary(&self, catalog: &dyn Catalog, group_id: &str) -> Option<GroupDescription> {
        let group = self.groups.get(group_id)?;
        let (generation, assignor, members) = match group {
            Group::Consumer(group) => {
                let assignor = group.assignor(&self.config).name().to_owned();
                (group.epoch, Some(assignor), group.member_summaries(catalog))
            }
            Group::Classic(group) => {
                let members = group.members.iter().map(|(member_id, member)| {
                    let assignment = group.has_consumers().then(|| embedded::assignment(&member.assignment));
                    let mut partitions = Vec::new();
                    for topic in assignment.flatten().unwrap_or_default().assigned_partitions {
                        partitions
                            .extend(topic.partitions.iter().map(|index| (topic.topic.to_string(), *index)));
                    }
                    let (instance_id, client) = (member.instance_id.clone(), member.client.clone());
                    MemberSummary { member_id: member_id.clone(), instance_id, client, partitions }
                });
                (group.generation, group.protocol.clone(), members.collect())
            }
        };
        let offsets = self.offsets.view(group_id, false).into_iter();
        let offsets = offsets.filter(|((topic, _), committed)| committed.topic_exists(topic, catalog));
        let offsets = offsets.map(|((topic, index), committed)| (topic.to_owned(), index, committed.clone()));
        let (protocol, state) = (group.protocol(), group.state());
        Some(GroupDescription { protocol, state, generation, assignor, members, offsets: offsets.collect() })
    }

    /// Deletes an empty group with its offsets.
    pub fn delete(&mut self, step: &mut GroupStep<'_>, group_id: &str) -> Result<(), ResponseError> {
        self.update(step, group_id, |cx, slot, offsets| {
            slot.as_ref().ok_or(ResponseError::GroupIdNotFound)?;
            let group = slot.take_if(|group| group.is_empty()).ok_or(ResponseError::NonEmptyGroup)?;
            offsets.delete_all(cx);
            group.erase(cx);
            Ok(())
        })
    }

    fn not_found(&self, group_id: &str, wanted: GroupProtocol) -> ApiError {
        let message = match self.has_group(group_id) {
            true => format!("Group {group_id} is not a {wanted} group."),
            false => format!("Group {group_id} not found."),
        };
        ApiError::new(ResponseError::GroupIdNotFound, message)
    }
}
