//! How a request identifies a member, and how a static member's old id is fenced.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

#[derive(Debug, Clone, Copy)]
pub(crate) struct MemberRef<'a> {
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
}

/// Gives a member's instance id.
type InstanceOf<M> = fn(&M) -> &Option<String>;

impl<'a> MemberRef<'a> {
    pub fn new(member_id: &'a str, instance_id: &'a Option<StrBytes>) -> Self {
        MemberRef { member_id, instance_id: instance_id.as_deref() }
    }

    pub(super) fn find<M>(
        self,
        members: &mut BTreeMap<String, M>,
        instance_of: InstanceOf<M>,
    ) -> Result<&mut M, ResponseError> {
        self.check(members, instance_of)?;
        members.get_mut(self.member_id).ok_or(ResponseError::UnknownMemberId)
    }

    /// The id of the member that has this instance id.
    pub(super) fn holder<M>(
        self,
        members: &BTreeMap<String, M>,
        instance_of: InstanceOf<M>,
    ) -> Option<String> {
        let instance_id = Some(self.instance_id?);
        let holder = members.iter().find(|(_, member)| instance_of(member).as_deref() == instance_id);
        holder.map(|(member_id, _)| member_id.clone())
    }

    /// The member id of a leaving member. An admin client may name a static member by its instance id alone.
    pub(super) fn resolve_leaver<M>(
        self,
        members: &BTreeMap<String, M>,
        instance_of: InstanceOf<M>,
    ) -> Result<String, ResponseError> {
        if self.member_id.is_empty() {
            return self.holder(members, instance_of).ok_or(ResponseError::UnknownMemberId);
        }
        self.check(members, instance_of).map(|()| self.member_id.to_owned())
    }

    fn check<M>(
        self,
        members: &BTreeMap<String, M>,
        instance_of: InstanceOf<M>,
    ) -> Result<(), ResponseError> {
        let matches =
            |member| self.instance_id.is_none() || instance_of(member).as_deref() == self.instance_id;
        if members.get(self.member_id).is_some_and(matches) {
            Ok(())
        } else if self.holder(members, instance_of).is_some() {
            Err(ResponseError::FencedInstanceId)
        } else {
            Err(ResponseError::UnknownMemberId)
        }
    }
}
