//! A group member of either protocol, which commits for the partitions that it believes to be its own.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::SimClient;
use super::requests::{self, Credentials};
use crate::simulation::checker::{ClientOperation, Commit};
use crate::simulation::message::{GroupRequest, SimRequest, SimResponse};
use crate::simulation::{SimContext, SimPartitionId};

/// Which group protocol the members use.
#[derive(Debug, Clone, Copy)]
pub(in crate::simulation) enum Protocols {
    Classic,
    Consumer,
    /// Each process chooses a protocol, so the group is upgraded and downgraded as members come and go.
    Mixed,
}

enum MemberPhase {
    Join,
    /// Only the leader is given the members.
    Sync(Vec<StrBytes>),
    Classic,
    Consumer,
}

pub(in crate::simulation) struct SimMember {
    protocols: Protocols,
    topic_id: Uuid,
    me: Credentials,
    phase: MemberPhase,
    /// Each partition with the serial number at which this member was given it.
    owned: BTreeMap<i32, u64>,
    owes_heartbeat: bool,
    /// The length of the history when the request in flight was sent.
    began: usize,
    committing: Option<Commit>,
}

impl SimMember {
    pub fn new(
        protocols: Protocols,
        topic_id: Uuid,
        instance_id: Option<StrBytes>,
        world: &mut SimContext,
    ) -> Self {
        let (phase, member_id) = match (protocols, world.rng.bool()) {
            (Protocols::Classic, _) | (Protocols::Mixed, true) => (MemberPhase::Join, StrBytes::new()),
            _ => (MemberPhase::Consumer, world.serial().to_string().into()),
        };
        let me = Credentials { member_id, instance_id, generation: 0 };
        let owned = BTreeMap::new();
        SimMember { protocols, topic_id, me, phase, owned, owes_heartbeat: true, began: 0, committing: None }
    }

    fn steady_request(&mut self, world: &mut SimContext) -> GroupRequest {
        let may_commit = !std::mem::take(&mut self.owes_heartbeat) && world.chance(60);
        match world.rng.choice(&self.owned).filter(|_| may_commit) {
            Some((&partition, &since)) => {
                // With this offset, a partition's commits increase for as long as only its current owner
                // commits.
                let commit = Commit { partition, offset: (since << 32 | world.serial()) as i64 };
                self.committing = Some(commit);
                self.me.commit(partition, commit.offset)
            }
            None if matches!(self.phase, MemberPhase::Consumer) => {
                self.me.consumer_heartbeat(self.topic_id, self.owned())
            }
            None => self.me.heartbeat(),
        }
    }

    fn take(&mut self, assigned: Vec<i32>, world: &mut SimContext) {
        self.owned.retain(|partition, _| assigned.contains(partition));
        for partition in assigned {
            self.owned.entry(partition).or_insert_with(|| {
                world.count("partitions handed to a member");
                world.serial()
            });
        }
    }

    fn accept(&mut self, response: SimResponse, world: &mut SimContext) -> Result<(), ResponseError> {
        let check = |code| ResponseError::try_from_code(code).map_or(Ok(()), Err);
        let began = self.began;
        match response {
            SimResponse::Done => {}
            SimResponse::Joined(joined) => {
                if [0, ResponseError::MemberIdRequired.code()].contains(&joined.error_code) {
                    self.me.member_id = joined.member_id;
                }
                check(joined.error_code)?;
                self.me.generation = joined.generation_id;
                self.phase =
                    MemberPhase::Sync(joined.members.into_iter().map(|member| member.member_id).collect());
            }
            SimResponse::Synced(synced) => {
                check(synced.error_code)?;
                self.take(requests::assigned(synced.assignment), world);
                self.phase = MemberPhase::Classic;
            }
            SimResponse::ConsumerHeartbeat(beat) => {
                self.me.generation = beat.member_epoch;
                let topics = beat.assignment.expect("a full heartbeat is told everything").topic_partitions;
                self.take(topics.into_iter().flat_map(|topic| topic.partitions).collect(), world);
            }
            SimResponse::Committed { leader_epoch, record } => {
                let commit = self.committing.expect("a commit is in flight");
                world.count("commits acknowledged");
                world.history.record(ClientOperation::Committed { began, leader_epoch, commit, record });
            }
            other => unreachable!("{other:?} does not answer a member"),
        }
        Ok(())
    }

    fn recover(&mut self, error: ResponseError, world: &mut SimContext) {
        use ResponseError::*;
        self.owes_heartbeat = true;
        let is_forgotten = matches!(error, UnknownMemberId | FencedInstanceId | GroupIdNotFound);
        let is_behind = matches!(error, IllegalGeneration | RebalanceInProgress | FencedMemberEpoch);
        if let Some(commit) =
            self.committing.filter(|_| is_forgotten || is_behind || error == StaleMemberEpoch)
        {
            world.count("commits fenced");
            world.history.record(ClientOperation::CommitRefused { commit });
        }
        match self.phase {
            MemberPhase::Consumer if is_forgotten || is_behind => self.me.generation = 0,
            _ if is_forgotten => (self.phase, self.me.member_id) = (MemberPhase::Join, StrBytes::new()),
            MemberPhase::Classic if is_behind => self.phase = MemberPhase::Join,
            MemberPhase::Sync(_) => self.phase = MemberPhase::Join,
            _ => return,
        }
        self.owned.clear();
    }
}

impl SimClient for SimMember {
    fn part(&self) -> SimPartitionId {
        SimPartitionId::Offsets
    }

    fn request(&mut self, _leader_epoch: i32, world: &mut SimContext) -> SimRequest {
        (self.began, self.committing) = (world.history.len(), None);
        SimRequest::Group(Box::new(match &self.phase {
            MemberPhase::Join => self.me.join(),
            MemberPhase::Sync(members) => self.me.sync(members),
            MemberPhase::Classic | MemberPhase::Consumer => self.steady_request(world),
        }))
    }

    fn on_response(&mut self, result: Result<SimResponse, ResponseError>, world: &mut SimContext) -> bool {
        let is_heartbeat = matches!(result, Ok(SimResponse::Done | SimResponse::ConsumerHeartbeat(_)));
        let accepted = result.and_then(|response| self.accept(response, world));
        accepted.inspect_err(|error| self.recover(*error, world)).is_ok() && is_heartbeat
    }

    fn restart(&mut self, world: &mut SimContext) {
        *self = SimMember::new(self.protocols, self.topic_id, self.me.instance_id.take(), world);
    }

    fn owned(&self) -> Vec<i32> {
        self.owned.keys().copied().collect()
    }
}
