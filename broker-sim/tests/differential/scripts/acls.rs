//! The APIs that list and change ACLs and SCRAM credentials.

use bytes::Bytes;
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest,
    DescribeUserScramCredentialsRequest,
};
use wire::text;

use crate::run::Run;

pub const TOPIC: i8 = 2;
pub const GROUP: i8 = 3;
const CLUSTER: i8 = 4;
pub const TRANSACTIONAL_ID: i8 = 5;

pub const READ: i8 = 3;
pub const WRITE: i8 = 4;
pub const DESCRIBE: i8 = 8;

const ANY: i8 = 1;
const MATCH: i8 = 2;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
pub const DENY: i8 = 2;
const ALLOW: i8 = 3;

pub fn allow(user: &str, operation: i8, kind: i8, name: &str) -> AclCreation {
    AclCreation::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_resource_pattern_type(LITERAL)
        .with_principal(text(&format!("User:{user}")))
        .with_host(text("*"))
        .with_operation(operation)
        .with_permission_type(ALLOW)
}

/// Matches every ACL of one principal.
pub fn filter(user: &str) -> DescribeAclsRequest {
    DescribeAclsRequest::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(None)
        .with_pattern_type_filter(ANY)
        .with_principal_filter(Some(text(&format!("User:{user}"))))
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY)
}

pub fn deletion(filters: &[DescribeAclsRequest]) -> DeleteAclsRequest {
    let filters = filters.iter().cloned().map(|filter| {
        DeleteAclsFilter::default()
            .with_resource_type_filter(filter.resource_type_filter)
            .with_resource_name_filter(filter.resource_name_filter)
            .with_pattern_type_filter(filter.pattern_type_filter)
            .with_principal_filter(filter.principal_filter)
            .with_host_filter(filter.host_filter)
            .with_operation(filter.operation)
            .with_permission_type(filter.permission_type)
    });
    DeleteAclsRequest::default().with_filters(filters.collect())
}

/// Returns once every broker obeys them.
pub fn grant(run: &mut Run, acls: Vec<AclCreation>) {
    let last = acls.last().expect("there are some").clone();
    let created = run.call(0, &CreateAclsRequest::default().with_creations(acls));
    assert!(created.results.iter().all(|result| result.error_code == 0), "{created:?}");
    let probe = filter("")
        .with_principal_filter(Some(last.principal))
        .with_resource_name_filter(Some(last.resource_name))
        .with_operation(last.operation);
    for broker in 0..3 {
        run.call_until(broker, &probe, |reply| !reply.resources.is_empty());
    }
}

/// Writes down the ACLs of a user, once there are ACLs on this many resources.
fn expect(run: &mut Run, step: &str, user: &str, resources: usize) {
    run.ask_until(step, 1, &filter(user), |reply| reply.resources.len() == resources);
}

/// One ACL on each of four resources, for a user that only this run has.
fn assortment(run: &mut Run) -> String {
    let user = run.name("user");
    let acls = vec![
        allow(&user, READ, TOPIC, &run.name("orders")),
        allow(&user, WRITE, TOPIC, &(run.name("orders") + "-eu")).with_host(text("127.0.0.2")),
        allow(&user, READ, GROUP, &run.name("billing")).with_permission_type(DENY),
        allow(&user, DESCRIBE, TOPIC, &(run.name("orders") + "-")).with_resource_pattern_type(PREFIXED),
    ];
    grant(run, acls);
    user
}

pub fn create_acls(run: &mut Run) {
    let (user, topic) = (run.name("user"), run.name("orders"));
    let good = allow(&user, READ, TOPIC, &topic);
    let cases = [
        ("one", vec![good.clone()]),
        ("the same again, twice", vec![good.clone(), good.clone()]),
        ("none", vec![]),
        ("a cluster of another name", vec![allow(&user, READ, CLUSTER, "other"), good.clone()]),
        ("no name", vec![allow(&user, READ, TOPIC, "")]),
        ("not a principal", vec![good.clone().with_principal(text(&user))]),
        ("any type", vec![good.clone().with_resource_type(ANY)]),
        ("any pattern", vec![good.clone().with_resource_pattern_type(MATCH)]),
        ("any operation", vec![good.clone().with_operation(ANY)]),
        ("any permission", vec![good.clone().with_permission_type(ANY)]),
    ];
    for (step, acls) in cases {
        run.ask(step, 0, &CreateAclsRequest::default().with_creations(acls));
    }
    expect(run, "afterwards", &user, 1);
}

pub fn describe_acls(run: &mut Run) {
    let user = assortment(run);
    let named = |name: String, pattern| {
        filter(&user).with_resource_name_filter(Some(text(&name))).with_pattern_type_filter(pattern)
    };
    let cases = [
        ("all of a user", filter(&user)),
        ("by type", filter(&user).with_resource_type_filter(GROUP)),
        ("by operation", filter(&user).with_operation(WRITE)),
        ("by permission", filter(&user).with_permission_type(DENY)),
        ("by host", filter(&user).with_host_filter(Some(text("*")))),
        ("by pattern", filter(&user).with_pattern_type_filter(PREFIXED)),
        ("by name", named(run.name("orders") + "-eu", ANY)),
        ("all that cover a name", named(run.name("orders") + "-eu", MATCH)),
        ("none", named(run.name("orders") + "-", LITERAL)),
    ];
    for (step, request) in cases {
        run.ask(step, 2, &request);
    }
}

pub fn delete_acls(run: &mut Run) {
    let user = assortment(run);
    let groups = filter(&user).with_resource_type_filter(GROUP);
    run.ask(
        "two filters that overlap",
        0,
        &deletion(&[groups.clone(), filter(&user).with_permission_type(DENY)]),
    );
    run.ask("nothing is left to match", 0, &deletion(&[groups]));
    run.ask("no filters", 0, &deletion(&[]));
    let covering = filter(&user).with_resource_name_filter(Some(text(&(run.name("orders") + "-eu"))));
    run.ask("all that cover a name", 0, &deletion(&[covering.with_pattern_type_filter(MATCH)]));
    expect(run, "afterwards", &user, 1);
}

pub fn upsertion(user: &str, mechanism: i8, iterations: i32) -> ScramCredentialUpsertion {
    ScramCredentialUpsertion::default()
        .with_name(text(user))
        .with_mechanism(mechanism)
        .with_iterations(iterations)
        .with_salt(Bytes::from_static(b"salt"))
        .with_salted_password(Bytes::from_static(&[7; 32]))
}

pub fn credentials_of(users: &[&str]) -> DescribeUserScramCredentialsRequest {
    let users = users.iter().map(|user| UserName::default().with_name(text(user)));
    DescribeUserScramCredentialsRequest::default().with_users(Some(users.collect()))
}

pub fn alter_user_scram_credentials(run: &mut Run) {
    let user = run.name("user");
    let delete =
        |mechanism| ScramCredentialDeletion::default().with_name(text(&user)).with_mechanism(mechanism);
    let cases = [
        ("set", vec![], vec![upsertion(&user, 1, 4096)]),
        ("replace", vec![], vec![upsertion(&user, 1, 16_384)]),
        ("too few iterations", vec![], vec![upsertion(&user, 1, 4095)]),
        ("too many iterations", vec![], vec![upsertion(&user, 1, 16_385)]),
        ("no name", vec![], vec![upsertion("", 1, 4096)]),
        ("an unknown mechanism", vec![], vec![upsertion(&user, 9, 4096)]),
        ("both mechanisms at once", vec![], vec![upsertion(&user, 1, 4096), upsertion(&user, 2, 4096)]),
        ("delete and set at once", vec![delete(1)], vec![upsertion(&user, 2, 4096)]),
        ("delete one that is not there", vec![delete(2)], vec![]),
        ("delete", vec![delete(1)], vec![]),
        ("delete again", vec![delete(1)], vec![]),
    ];
    for (step, deletions, upsertions) in cases {
        run.ask(
            step,
            0,
            &AlterUserScramCredentialsRequest::default()
                .with_deletions(deletions)
                .with_upsertions(upsertions),
        );
    }
}

pub fn describe_user_scram_credentials(run: &mut Run) {
    let (user, nobody) = (run.name("user"), run.name("nobody"));
    for (mechanism, iterations) in [(1, 5000), (2, 6000)] {
        run.call(
            0,
            &AlterUserScramCredentialsRequest::default()
                .with_upsertions(vec![upsertion(&user, mechanism, iterations)]),
        );
    }
    let mut known =
        run.call_until(1, &credentials_of(&[&user]), |reply| reply.results[0].credential_infos.len() == 2);
    known.results[0].credential_infos.sort_by_key(|info| info.mechanism);
    run.note("both mechanisms", &known);
    run.ask("no such user", 1, &credentials_of(&[&nobody]));
    run.ask("one user twice", 1, &credentials_of(&[&user, &user]));
    let everyone = run.call(1, &credentials_of(&[]).with_users(None)).results;
    run.note("everyone", &everyone.iter().filter(|result| run.owns(&result.user)).count());
}
