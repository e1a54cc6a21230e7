//! A group member of either protocol, which commits for the partitions that it believes to be its own.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::Client;
use super::requests::{self, Credentials};
use crate::simulation::checker::{Commit, Operation};
use crate::simulation::message::{GroupRequest, Request, Response};
use crate::simulation::{Part, Surroundings};

/// What the members of a group speak.
#[derive(Debug, Clone, Copy)]
pub(in crate::simulation) enum Protocols {
    Classic,
    Consumer,
    /// Each process chooses, so the group is upgraded and downgraded as they come and go.
    Mixed,
}

enum Phase {
    Join,
    /// Only the leader is given the members.
    Sync(Vec<StrBytes>),
    Classic,
    Consumer,
}

pub(in crate::simulation) struct Member {
    protocols: Protocols,
    topic_id: Uuid,
    me: Credentials,
    phase: Phase,
    /// Each partition with the serial number at which this member was given it.
    owned: BTreeMap<i32, u64>,
    owes_heartbeat: bool,
    /// The length of the history when the request in flight was sent.
    began: usize,
    committing: Option<Commit>,
}

impl Member {
    pub fn new(
        protocols: Protocols,
        topic_id: Uuid,
        instance_id: Option<StrBytes>,
        world: &mut Surroundings,
    ) -> Self {
        let (phase, member_id) = match (protocols, world.rng.bool()) {
            (Protocols::Classic, _) | (Protocols::Mixed, true) => (Phase::Join, StrBytes::new()),
            _ => (Phase::Consumer, world.serial().to_string().into()),
        };
        let me = Credentials { member_id, instance_id, generation: 0 };
        let owned = BTreeMap::new();
        Member { protocols, topic_id, me, phase, owned, owes_heartbeat: true, began: 0, committing: None }
    }

    fn steady_request(&mut self, world: &mut Surroundings) -> GroupRequest {
        let may_commit = !std::mem::take(&mut self.owes_heartbeat) && world.chance(60);
        match world.rng.choice(&self.owned).filter(|_| may_commit) {
            Some((&partition, &since)) => {
                // So a partition's commits rise for as long as only its rightful owner makes them.
                let commit = Commit { partition, offset: (since << 32 | world.serial()) as i64 };
                self.committing = Some(commit);
                self.me.commit(partition, commit.offset)
            }
            None if matches!(self.phase, Phase::Consumer) => {
                self.me.consumer_heartbeat(self.topic_id, self.owned())
            }
            None => self.me.heartbeat(),
        }
    }

    fn take(&mut self, assigned: Vec<i32>, world: &mut Surroundings) {
        self.owned.retain(|partition, _| assigned.contains(partition));
        for partition in assigned {
            self.owned.entry(partition).or_insert_with(|| {
                world.count("partitions handed to a member");
                world.serial()
            });
        }
    }

    fn accept(&mut self, response: Response, world: &mut Surroundings) -> Result<(), ResponseError> {
        let check = |code| ResponseError::try_from_code(code).map_or(Ok(()), Err);
        let began = self.began;
        match response {
            Response::Done => {}
            Response::Joined(joined) => {
                if [0, ResponseError::MemberIdRequired.code()].contains(&joined.error_code) {
                    self.me.member_id = joined.member_id;
                }
                check(joined.error_code)?;
                self.me.generation = joined.generation_id;
                self.phase = Phase::Sync(joined.members.into_iter().map(|member| member.member_id).collect());
            }
            Response::Synced(synced) => {
                check(synced.error_code)?;
                self.take(requests::assigned(synced.assignment), world);
                self.phase = Phase::Classic;
            }
            Response::ConsumerHeartbeat(beat) => {
                self.me.generation = beat.member_epoch;
                let topics = beat.assignment.expect("a full heartbeat is told everything").topic_partitions;
                self.take(topics.into_iter().flat_map(|topic| topic.partitions).collect(), world);
            }
            Response::Committed { leader_epoch, record } => {
                let commit = self.committing.expect("a commit is in flight");
                world.count("commits acknowledged");
                world.history.record(Operation::Committed { began, leader_epoch, commit, record });
            }
            other => unreachable!("{other:?} does not answer a member"),
        }
        Ok(())
    }

    fn recover(&mut self, error: ResponseError, world: &mut Surroundings) {
        use ResponseError::*;
        self.owes_heartbeat = true;
        let is_forgotten = matches!(error, UnknownMemberId | FencedInstanceId | GroupIdNotFound);
        let is_behind = matches!(error, IllegalGeneration | RebalanceInProgress | FencedMemberEpoch);
        if let Some(commit) =
            self.committing.filter(|_| is_forgotten || is_behind || error == StaleMemberEpoch)
        {
            world.count("commits fenced");
            world.history.record(Operation::CommitRefused { commit });
        }
        match self.phase {
            Phase::Consumer if is_forgotten || is_behind => self.me.generation = 0,
            _ if is_forgotten => (self.phase, self.me.member_id) = (Phase::Join, StrBytes::new()),
            Phase::Classic if is_behind => self.phase = Phase::Join,
            Phase::Sync(_) => self.phase = Phase::Join,
            _ => return,
        }
        self.owned.clear();
    }
}

impl Client for Member {
    fn part(&self) -> Part {
        Part::Offsets
    }

    fn request(&mut self, _leader_epoch: i32, world: &mut Surroundings) -> Request {
        (self.began, self.committing) = (world.history.len(), None);
        Request::Group(Box::new(match &self.phase {
            Phase::Join => self.me.join(),
            Phase::Sync(members) => self.me.sync(members),
            Phase::Classic | Phase::Consumer => self.steady_request(world),
        }))
    }

    fn on_response(&mut self, result: Result<Response, ResponseError>, world: &mut Surroundings) -> bool {
        let is_heartbeat = matches!(result, Ok(Response::Done | Response::ConsumerHeartbeat(_)));
        let accepted = result.and_then(|response| self.accept(response, world));
        accepted.inspect_err(|error| self.recover(*error, world)).is_ok() && is_heartbeat
    }

    fn reincarnate(&mut self, world: &mut Surroundings) {
        *self = Member::new(self.protocols, self.topic_id, self.me.instance_id.take(), world);
    }

    fn owned(&self) -> Vec<i32> {
        self.owned.keys().copied().collect()
    }
}
