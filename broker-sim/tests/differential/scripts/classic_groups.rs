//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerProtocolSubscription, HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    SyncGroupRequest,
};
use kafka_protocol::protocol::{Encodable, StrBytes};
use wire::{text, wait};

use super::group_admin::note_group;
use crate::run::{Group, Pending, Run};

/// Long enough that no member expires during a script.
const SESSION_MS: i32 = 300_000;

pub struct Member {
    pub id: StrBytes,
    pub generation: i32,
}

fn protocols(names: &[&str], topic: &str) -> Vec<JoinGroupRequestProtocol> {
    let mut subscription = Vec::new();
    subscription.put_i16(0);
    let topics = ConsumerProtocolSubscription::default().with_topics(vec![text(topic)]);
    topics.encode(&mut subscription, 0).expect("it fits version 0");
    let protocol = |name: &&str| {
        JoinGroupRequestProtocol::default().with_name(text(name)).with_metadata(subscription.clone().into())
    };
    names.iter().map(protocol).collect()
}

pub fn join_request(group: &Group, topic: &str) -> JoinGroupRequest {
    JoinGroupRequest::default()
        .with_group_id(text(&group.name))
        .with_session_timeout_ms(SESSION_MS)
        .with_rebalance_timeout_ms(SESSION_MS)
        .with_protocol_type(text("consumer"))
        .with_protocols(protocols(&["range", "sticky"], topic))
}

/// Sends a new member's join, after fetching a member id where the version calls for that.
fn begin_join(
    run: &mut Run,
    who: &str,
    group: &Group,
    request: &JoinGroupRequest,
) -> Pending<JoinGroupRequest> {
    let mut request = request.clone();
    if run.version_of::<JoinGroupRequest>() >= 4 && request.group_instance_id.is_none() {
        request.member_id = run.ask(&format!("{who} asks for an id"), group.coordinator, &request).member_id;
        run.alias(&request.member_id, &format!("<{who}>"));
    }
    run.begin(group.coordinator, &request)
}

fn end_join(run: &mut Run, who: &str, pending: Pending<JoinGroupRequest>) -> Member {
    let JoinGroupResponse { member_id, generation_id, .. } = run.end(&format!("{who} joins"), pending);
    run.alias(&member_id, &format!("<{who}>"));
    Member { id: member_id, generation: generation_id }
}

pub fn join(run: &mut Run, who: &str, group: &Group, request: &JoinGroupRequest) -> Member {
    let pending = begin_join(run, who, group, request);
    end_join(run, who, pending)
}

/// Starts a rebalance with a join that the coordinator holds until the present members join again.
pub fn park_newcomer(
    run: &mut Run,
    who: &str,
    group: &Group,
    request: &JoinGroupRequest,
) -> Pending<JoinGroupRequest> {
    let pending = begin_join(run, who, group, request);
    let state = || run.client().describe_group(&group.name).group_state.to_string();
    wait::equal("the group's state", "PreparingRebalance", state);
    pending
}

pub fn sync_request(group: &Group, member: &Member, shares: &[(&Member, &'static str)]) -> SyncGroupRequest {
    let shares = shares.iter().map(|(member, share)| {
        SyncGroupRequestAssignment::default()
            .with_member_id(member.id.clone())
            .with_assignment(Bytes::from(*share))
    });
    SyncGroupRequest::default()
        .with_group_id(text(&group.name))
        .with_member_id(member.id.clone())
        .with_generation_id(member.generation)
        .with_protocol_type(Some(text("consumer")))
        .with_protocol_name(Some(text("range")))
        .with_assignments(shares.collect())
}

/// Makes a stable group of one member.
pub fn settle(run: &mut Run, who: &str, group: &Group, request: &JoinGroupRequest) -> Member {
    let member = join(run, who, group, request);
    run.ask(&format!("{who} syncs"), group.coordinator, &sync_request(group, &member, &[(&member, "all")]));
    member
}

fn heartbeat_request(group: &Group, member: &Member) -> HeartbeatRequest {
    HeartbeatRequest::default()
        .with_group_id(text(&group.name))
        .with_member_id(member.id.clone())
        .with_generation_id(member.generation)
}

pub fn leave_request(run: &Run, group: &Group, member: &StrBytes) -> LeaveGroupRequest {
    let request = LeaveGroupRequest::default().with_group_id(text(&group.name));
    match run.version_of::<LeaveGroupRequest>() {
        ..3 => request.with_member_id(member.clone()),
        _ => request.with_members(vec![MemberIdentity::default().with_member_id(member.clone())]),
    }
}

pub fn stranger() -> Member {
    Member { id: text("stranger"), generation: 1 }
}

pub fn join_group(run: &mut Run) {
    let group = run.group("group");
    let at = group.coordinator;
    let request = || join_request(&group, "topic");
    run.ask("not the coordinator", group.stranger(), &request());
    run.ask("no group id", at, &request().with_group_id(text("")));
    run.ask("short session", at, &request().with_session_timeout_ms(5_999));
    run.ask("long session", at, &request().with_session_timeout_ms(1_800_001));
    run.ask("a member of no group", at, &request().with_member_id(text("stranger")));
    run.ask("no protocols", at, &request().with_protocols(vec![]));
    run.ask("no protocol type", at, &request().with_protocol_type(text("")));

    let leader = settle(run, "leader", &group, &request());
    let as_member = |member: &Member| request().with_member_id(member.id.clone());
    run.ask("unknown member", at, &as_member(&stranger()));
    run.ask("another protocol type", at, &request().with_protocol_type(text("connect")));
    run.ask("no protocol in common", at, &request().with_protocols(protocols(&["other"], "topic")));

    let sticky = || protocols(&["sticky"], "topic");
    let parked = park_newcomer(run, "follower", &group, &request().with_protocols(sticky()));
    let generation = run.ask("the leader joins again", at, &as_member(&leader)).generation_id;
    let follower = end_join(run, "follower", parked);
    run.ask("the leader repeats itself before syncing", at, &as_member(&leader));
    let leader = Member { generation, ..leader };
    run.call(at, &sync_request(&group, &leader, &[]).with_protocol_name(Some(text("sticky"))));
    run.ask("an unchanged follower causes no rebalance", at, &as_member(&follower).with_protocols(sticky()));
    note_group(run, "afterwards", &group);

    if run.version >= 5 {
        let group = run.group("static");
        let at = group.coordinator;
        let request = join_request(&group, "topic").with_group_instance_id(Some(text("pod")));
        let old = settle(run, "static", &group, &request);
        join(run, "returning", &group, &request);
        note_group(run, "after its return", &group);
        run.ask("its old self", at, &request.clone().with_member_id(old.id.clone()));
        run.ask(
            "an unknown instance",
            at,
            &request.with_group_instance_id(Some(text("other"))).with_member_id(old.id),
        );
    }
}

pub fn sync_group(run: &mut Run) {
    let group = run.group("group");
    let at = group.coordinator;
    let sync = |member: &Member| sync_request(&group, member, &[]);
    run.ask("no such group", at, &sync(&stranger()));
    run.ask("no group id", at, &sync(&stranger()).with_group_id(text("")));
    run.ask("not the coordinator", group.stranger(), &sync(&stranger()));

    let request = join_request(&group, "topic");
    let leader = settle(run, "leader", &group, &request);
    run.ask("again, once stable", at, &sync(&leader));
    run.ask("unknown member", at, &sync(&stranger()));
    run.ask("wrong generation", at, &sync(&leader).with_generation_id(9));
    run.ask("wrong protocol", at, &sync(&leader).with_protocol_name(Some(text("other"))));
    run.ask("wrong protocol type", at, &sync(&leader).with_protocol_type(Some(text("connect"))));
    if run.version >= 3 {
        run.ask("an unknown instance", at, &sync(&leader).with_group_instance_id(Some(text("pod"))));
    }

    let parked = park_newcomer(run, "follower", &group, &request);
    run.ask("while members join", at, &sync(&leader));
    let generation = run.call(at, &request.with_member_id(leader.id.clone())).generation_id;
    let (leader, follower) = (Member { generation, ..leader }, end_join(run, "follower", parked));
    let waiting = run.begin(at, &sync(&follower));
    run.ask(
        "a leader that leaves itself out",
        at,
        &sync_request(&group, &leader, &[(&follower, "all"), (&stranger(), "none")]),
    );
    run.end("the follower", waiting);
}

pub fn heartbeat(run: &mut Run) {
    let group = run.group("group");
    let at = group.coordinator;
    let beat = |member: &Member| heartbeat_request(&group, member);
    run.ask("no such group", at, &beat(&stranger()));
    run.ask("no group id", at, &beat(&stranger()).with_group_id(text("")));
    run.ask("not the coordinator", group.stranger(), &beat(&stranger()));

    let request = join_request(&group, "topic").with_group_instance_id(Some(text("pod")));
    let member = join(run, "member", &group, &request);
    run.ask("before syncing", at, &beat(&member));
    run.call(at, &sync_request(&group, &member, &[]));
    run.ask("stable", at, &beat(&member));
    run.ask("unknown member", at, &beat(&stranger()));
    run.ask("wrong generation", at, &beat(&member).with_generation_id(9));
    if run.version >= 3 {
        run.ask("its own instance", at, &beat(&member).with_group_instance_id(Some(text("pod"))));
        run.ask(
            "another member's instance",
            at,
            &beat(&stranger()).with_group_instance_id(Some(text("pod"))),
        );
        run.ask("an unknown instance", at, &beat(&member).with_group_instance_id(Some(text("other"))));
    }
    let parked = park_newcomer(run, "newcomer", &group, &join_request(&group, "topic"));
    run.ask("while members join", at, &beat(&member));
    run.call(at, &leave_request(run, &group, &member.id));
    end_join(run, "newcomer", parked);
    run.ask("after leaving", at, &beat(&member));
}

pub fn leave_group(run: &mut Run) {
    let group = run.group("group");
    let at = group.coordinator;
    let unknown = leave_request(run, &group, &stranger().id);
    run.ask("no such group", at, &unknown);
    run.ask("no group id", at, &unknown.clone().with_group_id(text("")));
    run.ask("not the coordinator", group.stranger(), &unknown);

    let request = join_request(&group, "topic");
    let member = settle(run, "member", &group, &request);
    run.ask("unknown member", at, &unknown);
    run.ask("the last member", at, &leave_request(run, &group, &member.id));
    run.ask("again", at, &leave_request(run, &group, &member.id));
    note_group(run, "afterwards", &group);
    let invited = run.call(at, &request).member_id;
    run.alias(&invited, "<invited>");
    run.ask("a member that has only been given an id", at, &leave_request(run, &group, &invited));

    if run.version >= 3 {
        settle(run, "static", &group, &request.with_group_instance_id(Some(text("pod"))));
        let who = |id, instance| {
            MemberIdentity::default().with_member_id(text(id)).with_group_instance_id(Some(text(instance)))
        };
        run.ask("another member's instance", at, &unknown.clone().with_members(vec![who("stranger", "pod")]));
        run.ask("no members", at, &unknown.clone().with_members(vec![]));
        run.ask(
            "by instance alone, and an unknown one",
            at,
            &unknown.with_members(vec![who("", "pod"), who("", "other")]),
        );
        note_group(run, "after the static member", &group);
    }
}
