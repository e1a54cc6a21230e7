//! FindCoordinator, DescribeGroups, ListGroups and DeleteGroups.

use kafka_protocol::messages::{
    DeleteGroupsRequest, DescribeGroupsRequest, FindCoordinatorRequest, ListGroupsRequest,
};
use wire::text;

use super::classic_groups::{join, join_request, leave_request, park_newcomer, settle, sync_request};
use super::commits::{commit, fetch};
use super::consumer_groups;
use crate::run::{Group, Run};

fn describe(group: &str) -> DescribeGroupsRequest {
    DescribeGroupsRequest::default().with_groups(vec![text(group)])
}

pub fn note_group(run: &mut Run, step: &str, group: &Group) {
    run.ask(step, group.coordinator, &describe(&group.name));
}

pub fn find_coordinator(run: &mut Run) {
    let (group, nameless) = (run.group("group"), run.group_named(String::new()));
    let version = run.version;
    let find = |keys: &[&str]| match version {
        ..4 => FindCoordinatorRequest::default().with_key(text(keys[0])),
        _ => FindCoordinatorRequest::default()
            .with_coordinator_keys(keys.iter().map(|key| text(key)).collect()),
    };
    // Each cluster places its offsets topic by itself.
    for id in 0..3 {
        run.alias(format!("node_id: {id},"), "node_id: <a broker>,");
        run.alias(format!("<that of broker {id}>"), "<that of a broker>");
    }
    run.ask("a group", group.stranger(), &find(&[&group.name]));
    run.ask("an empty name", 0, &find(&[&nameless.name]));
    if version >= 1 {
        run.ask("an unknown kind of key", 0, &find(&[&group.name]).with_key_type(9));
    }
    if version >= 4 {
        run.ask("several groups", 0, &find(&[&group.name, &run.name("other"), &group.name]));
        run.ask("no groups", 0, &find(&[]));
    }
}

pub fn describe_groups(run: &mut Run) {
    let topic = run.topic("plain", &[&[0]], &[]);
    let group = run.group("group");
    let at = group.coordinator;
    note_group(run, "no such group", &group);
    run.ask("not the coordinator", group.stranger(), &describe(&group.name));
    run.ask("no groups", at, &DescribeGroupsRequest::default());
    run.call(at, &commit(&group, &topic, &[(0, 1, None)]));
    note_group(run, "only offsets", &group);

    let request = join_request(&group, "topic");
    let member = join(run, "member", &group, &request.clone().with_group_instance_id(Some(text("pod"))));
    note_group(run, "before syncing", &group);
    run.call(at, &sync_request(&group, &member, &[(&member, "all")]));
    note_group(run, "stable", &group);
    if run.version >= 3 {
        run.ask("authorized operations", at, &describe(&group.name).with_include_authorized_operations(true));
    }
    let _parked = park_newcomer(run, "newcomer", &group, &request);
    note_group(run, "while members join", &group);

    let modern = run.group("modern");
    consumer_groups::settle(run, "modern member", &modern, &topic);
    note_group(run, "a modern group", &modern);
}

pub fn list_groups(run: &mut Run) {
    let topic = run.topic("plain", &[&[0]], &[]);
    let [offsets, classic, modern] = ["offsets", "classic", "modern"].map(|stem| run.group(stem));
    run.call(offsets.coordinator, &commit(&offsets, &topic, &[(0, 1, None)]));
    settle(run, "member", &classic, &join_request(&classic, "topic"));
    consumer_groups::settle(run, "modern member", &modern, &topic);

    let all = ListGroupsRequest::default;
    let mut cases = vec![("all", all())];
    if run.version >= 4 {
        cases.push(("stable", all().with_states_filter(vec![text("Stable")])));
        cases.push((
            "a state in lower case, and an unknown one",
            all().with_states_filter(vec![text("empty"), text("odd")]),
        ));
    }
    if run.version >= 5 {
        cases.push(("classic", all().with_types_filter(vec![text("Classic")])));
        cases.push((
            "stable and modern",
            all().with_types_filter(vec![text("consumer")]).with_states_filter(vec![text("Stable")]),
        ));
        cases.push(("an unknown type", all().with_types_filter(vec![text("odd")])));
    }
    for (step, request) in cases {
        // Each broker lists the groups that it coordinates.
        let [mut reply, second, third] =
            [0, 1, 2].map(|broker| run.call_until(broker, &request, |reply| reply.error_code == 0));
        reply.groups.extend(second.groups.into_iter().chain(third.groups));
        reply.groups.retain(|group| run.owns(&group.group_id));
        run.note(step, &reply);
    }
}

pub fn delete_groups(run: &mut Run) {
    let topic = run.topic("plain", &[&[0]], &[]);
    let group = run.group("group");
    let at = group.coordinator;
    let delete = |names: &[&str]| {
        DeleteGroupsRequest::default().with_groups_names(names.iter().map(|name| text(name)).collect())
    };
    run.ask("no such group", at, &delete(&[&group.name]));
    run.ask("not the coordinator", group.stranger(), &delete(&[&group.name]));
    run.ask("no groups", at, &delete(&[]));
    run.call(at, &commit(&group, &topic, &[(0, 1, None)]));
    let member = settle(run, "member", &group, &join_request(&group, "topic"));
    run.ask("a live group", at, &delete(&[&group.name]));
    run.call(at, &leave_request(run, &group, &member.id));
    run.ask("an empty group, named twice", at, &delete(&[&group.name, &group.name]));
    note_group(run, "afterwards", &group);
    run.ask("its offsets", at, &fetch(run, &group.name, None));

    let modern = run.group("modern");
    let member = consumer_groups::settle(run, "modern member", &modern, &topic);
    run.ask("a live modern group", modern.coordinator, &delete(&[&modern.name]));
    run.call(modern.coordinator, &consumer_groups::beat(&modern, &member.id, consumer_groups::LEAVE));
    run.ask("an empty modern group", modern.coordinator, &delete(&[&modern.name]));
}
