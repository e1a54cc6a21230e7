use std::net::Ipv4Addr;

use proptest::prelude::*;

use super::Operation::*;
use super::Resource::{Group, Topic};
use super::*;
use crate::config::Settings;

const ALICE: Requester<'static> =
    Requester { principal: "User:alice", host: std::net::IpAddr::V4(Ipv4Addr::LOCALHOST) };

fn acls(entries: &[Acl]) -> Acls {
    let mut acls = Acls::default();
    entries.iter().for_each(|acl| acls.set(acl, true));
    acls
}

fn authorizer(settings: &[(&str, &str)]) -> Authorizer {
    let class = ("authorizer.class.name", crate::config::STANDARD_AUTHORIZER);
    Authorizer::new(&Settings::of(&[settings, &[class]].concat())).unwrap()
}

/// What alice may do to the topic `orders`.
fn allowed(authorizer: &Authorizer, entries: &[Acl]) -> Vec<Operation> {
    let (acls, orders) = (acls(entries), Topic("orders"));
    orders
        .operations()
        .iter()
        .copied()
        .filter(|&operation| authorizer.allows(&acls, ALICE, operation, orders))
        .collect()
}

#[test]
fn allowing_implies_describing_but_denying_does_not() {
    let strict = authorizer(&[]);
    assert_eq!(allowed(&strict, &[]), []);
    assert_eq!(allowed(&strict, &[Acl::allow("alice", Read, Topic("orders"))]), [Read, Describe]);
    assert_eq!(allowed(&strict, &[Acl::allow("alice", Create, Topic("orders"))]), [Create]);
    assert_eq!(
        allowed(&strict, &[Acl::allow("*", AlterConfigs, Topic("*"))]),
        [DescribeConfigs, AlterConfigs]
    );
    let denied =
        [Acl::allow("alice", Write, Topic("orders")), Acl::deny("alice", Write, Topic("ord")).prefixed()];
    assert_eq!(allowed(&strict, &denied), [Describe]);
    assert_eq!(
        allowed(&strict, &[Acl::allow("alice", Read, Topic("orders")), Acl::deny("*", All, Topic("*"))]),
        []
    );
}

#[test]
fn an_acl_is_about_one_principal_host_and_kind_of_resource() {
    let create = Acl::allow("alice", Create, Topic("orders"));
    for other in [
        Acl::allow("Alice", Create, Topic("orders")),
        Acl::allow("alice", Create, Group("orders")),
        Acl::allow("alice", Create, Topic("order")),
        Acl::allow("alice", Create, Topic("*")).prefixed(),
        create.clone().only_from([127, 0, 0, 2].into()),
    ] {
        assert_eq!(allowed(&authorizer(&[]), std::slice::from_ref(&other)), [], "{other:?}");
    }
    assert_eq!(allowed(&authorizer(&[]), &[create.only_from(ALICE.host)]), [Create]);
}

#[test]
fn super_users_and_resources_without_acls_have_rules_of_their_own() {
    let everything = Topic("orders").operations();
    let boss = authorizer(&[("super.users", "User:CN=bob,O=shop; User:alice")]);
    assert_eq!(allowed(&boss, &[Acl::deny("alice", All, Topic("orders"))]), everything);

    let lenient = authorizer(&[("allow.everyone.if.no.acl.found", "true")]);
    assert_eq!(allowed(&lenient, &[Acl::allow("bob", Read, Topic("other"))]), everything);
    assert_eq!(allowed(&lenient, &[Acl::allow("bob", Read, Topic("orders"))]), []);
}

#[test]
fn writing_somewhere_needs_a_name_that_no_denial_covers() {
    let may = |entries: &[Acl]| authorizer(&[]).allows_on_some_topic(&acls(entries), ALICE, Write);
    let (allow, deny) =
        (|name| Acl::allow("alice", Write, Topic(name)), |name| Acl::deny("alice", Write, Topic(name)));
    assert!(may(&[allow("orders")]));
    assert!(may(&[allow("*"), deny("orders")]));
    assert!(may(&[allow("ord").prefixed(), deny("ord"), deny("orders").prefixed()]));
    assert!(!may(&[Acl::allow("alice", Read, Topic("orders"))]));
    assert!(!may(&[allow("orders"), deny("ord").prefixed()]));
    assert!(!may(&[allow("ord").prefixed(), deny("*")]));
}

proptest! {
    #[test]
    fn the_index_finds_what_a_scan_would(
        changes in prop::collection::vec(("[abé*]{1,3}", any::<bool>(), prop::bool::weighted(0.7)), 0..40),
        name in "[abé]{0,5}",
    ) {
        let (mut index, mut all) = (Acls::default(), std::collections::BTreeSet::new());
        for (name, is_prefixed, present) in changes {
            let acl = Acl::allow("alice", Read, Topic(&name));
            let acl = if is_prefixed { acl.prefixed() } else { acl };
            index.set(&acl, present);
            if present { all.insert(acl) } else { all.remove(&acl) };
        }
        let mut found: Vec<_> = index.covering(ResourceType::Topic, &name).collect();
        found.sort();
        prop_assert_eq!(found, all.iter().filter(|acl| acl.covers(&name)).collect::<Vec<_>>());
        prop_assert_eq!(index, acls(&Vec::from_iter(all)));
    }
}
