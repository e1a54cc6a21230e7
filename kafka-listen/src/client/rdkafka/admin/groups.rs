//! Consumer groups and their commits, seen and changed from outside.

use std::collections::BTreeMap;
use std::ffi::{CString, c_int};
use std::ptr;
use std::time::Duration;

use serde::Serialize;

use super::cluster::Broker;
use super::offsets::{list_of, position};
use super::{AdminClient, AdminError, Options, c_string, c_strings, items};
use crate::client::rdkafka::consumer::list::{Entry, List, entries};
use crate::client::rdkafka::ffi::{self as c, ErrorCode, ErrorKind, rd_kafka_admin_op_t as Operation};
use crate::client::rdkafka::text;
use crate::policy::window::Position;
use crate::record::TopicPartition;

#[derive(Debug, Serialize)]
pub(crate) struct Listing {
    pub(crate) group: String,
    /// `Classic` or `Consumer`.
    #[serde(rename = "type")]
    pub(crate) kind: String,
    /// As Kafka's tools spell it. librdkafka has no name but `Unknown` for `Assigning` and `Reconciling`.
    pub(crate) state: String,
}

#[derive(Debug, Serialize)]
pub(crate) struct Group {
    #[serde(flatten)]
    pub(crate) listing: Listing,
    pub(crate) coordinator: Option<Broker>,
    pub(crate) assignment_strategy: String,
    pub(crate) members: Vec<Member>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Member {
    pub(crate) consumer_id: String,
    pub(crate) group_instance_id: Option<String>,
    pub(crate) host: String,
    pub(crate) client_id: String,
    pub(crate) assignment: Vec<TopicPartition>,
    /// Only under the `consumer` protocol.
    pub(crate) target_assignment: Option<Vec<TopicPartition>>,
}

pub(crate) type Commits = BTreeMap<TopicPartition, Position>;

impl Group {
    pub(crate) fn exists(&self) -> bool {
        self.listing.state != "Dead"
    }

    pub(crate) fn is_active(&self) -> bool {
        self.exists() && self.listing.state != "Empty"
    }
}

impl AdminClient {
    /// Fails unless every broker answers, since each knows only its own groups.
    pub(crate) fn groups(&self, timeout: Duration) -> Result<Vec<Listing>, AdminError> {
        // SAFETY: the client is live, and everything that is read belongs to `event`.
        unsafe {
            let send =
                |options: Options, queue| c::rd_kafka_ListConsumerGroups(self.client.ptr(), options, queue);
            let event = self.request(Operation::RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPS, None, timeout, send)?;
            let result = c::rd_kafka_event_ListConsumerGroups_result(event.ptr());
            for &error in items(|count| c::rd_kafka_ListConsumerGroups_result_errors(result, count)) {
                check(error)?;
            }
            let read = |&group| {
                listing(
                    &text(c::rd_kafka_ConsumerGroupListing_group_id(group)),
                    c::rd_kafka_ConsumerGroupListing_type(group),
                    c::rd_kafka_ConsumerGroupListing_state(group),
                )
            };
            Ok(items(|count| c::rd_kafka_ListConsumerGroups_result_valid(result, count))
                .iter()
                .map(read)
                .collect())
        }
    }

    /// In the order of `groups`. One that does not exist is described as `Dead`.
    pub(crate) fn describe_groups(
        &self,
        groups: &[String],
        timeout: Duration,
    ) -> Result<Vec<Group>, AdminError> {
        let names = c_strings(groups)?;
        let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        // SAFETY: the request copies the names, and everything that is read belongs to `event`.
        unsafe {
            let send = |options: Options, queue| {
                let (first, count) = (pointers.as_mut_ptr(), pointers.len());
                c::rd_kafka_DescribeConsumerGroups(self.client.ptr(), first, count, options, queue);
            };
            let event =
                self.request(Operation::RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS, None, timeout, send)?;
            let result = c::rd_kafka_event_DescribeConsumerGroups_result(event.ptr());
            let found = items(|count| c::rd_kafka_DescribeConsumerGroups_result_groups(result, count));
            found.iter().map(|&description| group(description)).collect()
        }
    }

    /// Everything that each of `groups` has committed.
    pub(crate) fn commits(
        &self,
        groups: &[String],
        timeout: Duration,
    ) -> Result<BTreeMap<String, Commits>, AdminError> {
        let mut found = BTreeMap::new();
        // SAFETY: each request copies what it is given, and everything that is read belongs to an event.
        unsafe {
            let send = |name: CString, options: Options, queue| {
                let mut question = c::rd_kafka_ListConsumerGroupOffsets_new(name.as_ptr(), ptr::null());
                c::rd_kafka_ListConsumerGroupOffsets(self.client.ptr(), &raw mut question, 1, options, queue);
                c::rd_kafka_ListConsumerGroupOffsets_destroy(question);
            };
            let operation = Operation::RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPOFFSETS;
            for event in self.requests(operation, None, timeout, c_strings(groups)?, send) {
                let event = event?;
                let result = c::rd_kafka_event_ListConsumerGroupOffsets_result(event.ptr());
                for &group in items(|count| c::rd_kafka_ListConsumerGroupOffsets_result_groups(result, count))
                {
                    let mut commits = Commits::new();
                    for entry in partitions_of(group)? {
                        commits.extend(position(entry)?.map(|position| (entry.name(), position)));
                    }
                    found.insert(text(c::rd_kafka_group_result_name(group)).into_owned(), commits);
                }
            }
        }
        Ok(found)
    }

    /// Commits at least one offset for a group that has no members. Their metadata is cleared.
    pub(crate) fn commit(
        &self,
        group: &str,
        offsets: &BTreeMap<TopicPartition, i64>,
        timeout: Duration,
    ) -> Result<(), AdminError> {
        let (name, list) = (c_string(group)?, list_of(offsets.iter().map(|(name, offset)| (name, *offset))));
        // SAFETY: the request copies what it is given, and everything that is read belongs to `event`.
        unsafe {
            let send = |options: Options, queue| {
                let mut change = c::rd_kafka_AlterConsumerGroupOffsets_new(name.as_ptr(), list.ptr());
                c::rd_kafka_AlterConsumerGroupOffsets(self.client.ptr(), &raw mut change, 1, options, queue);
                c::rd_kafka_AlterConsumerGroupOffsets_destroy(change);
            };
            let event =
                self.request(Operation::RD_KAFKA_ADMIN_OP_ALTERCONSUMERGROUPOFFSETS, None, timeout, send)?;
            let result = c::rd_kafka_event_AlterConsumerGroupOffsets_result(event.ptr());
            for &group in items(|count| c::rd_kafka_AlterConsumerGroupOffsets_result_groups(result, count)) {
                for entry in partitions_of(group)? {
                    if entry.code().kind() == ErrorKind::UnknownMemberId {
                        return Err(AdminError::fatal("the group has become active"));
                    }
                    position(entry)?;
                }
            }
        }
        Ok(())
    }

    /// Deletes the commits of at least one partition. Returns those that were refused, with the reason.
    pub(crate) fn delete_commits(
        &self,
        group: &str,
        partitions: &[TopicPartition],
        timeout: Duration,
    ) -> Result<BTreeMap<TopicPartition, String>, AdminError> {
        let (name, list) = (c_string(group)?, List::of(partitions));
        let mut refused = BTreeMap::new();
        // SAFETY: the request copies what it is given, and everything that is read belongs to `event`.
        unsafe {
            let send = |options: Options, queue| {
                let mut change = c::rd_kafka_DeleteConsumerGroupOffsets_new(name.as_ptr(), list.ptr());
                c::rd_kafka_DeleteConsumerGroupOffsets(self.client.ptr(), &raw mut change, 1, options, queue);
                c::rd_kafka_DeleteConsumerGroupOffsets_destroy(change);
            };
            let event =
                self.request(Operation::RD_KAFKA_ADMIN_OP_DELETECONSUMERGROUPOFFSETS, None, timeout, send)?;
            let result = c::rd_kafka_event_DeleteConsumerGroupOffsets_result(event.ptr());
            for &group in items(|count| c::rd_kafka_DeleteConsumerGroupOffsets_result_groups(result, count)) {
                let failed = partitions_of(group)?.filter(|entry| position(entry).is_err());
                refused.extend(failed.map(|entry| (entry.name(), entry.code().to_string())));
            }
        }
        Ok(refused)
    }

    pub(crate) fn delete_group(&self, group: &str, timeout: Duration) -> Result<(), AdminError> {
        let name = c_string(group)?;
        // SAFETY: the request copies what it is given, and everything that is read belongs to `event`.
        unsafe {
            let send = |options: Options, queue| {
                let mut doomed = c::rd_kafka_DeleteGroup_new(name.as_ptr());
                c::rd_kafka_DeleteGroups(self.client.ptr(), &raw mut doomed, 1, options, queue);
                c::rd_kafka_DeleteGroup_destroy(doomed);
            };
            let event = self.request(Operation::RD_KAFKA_ADMIN_OP_DELETEGROUPS, None, timeout, send)?;
            let result = c::rd_kafka_event_DeleteGroups_result(event.ptr());
            let results = items(|count| c::rd_kafka_DeleteGroups_result_groups(result, count));
            results.iter().try_for_each(|&group| check(c::rd_kafka_group_result_error(group)))
        }
    }
}

/// # Safety
/// `error` is null or live.
unsafe fn check(error: *const c::rd_kafka_error_t) -> Result<(), AdminError> {
    // SAFETY: the caller vouches for it, and librdkafka reads null as no error.
    unsafe {
        match c::rd_kafka_error_code(error) {
            ErrorCode::NONE => Ok(()),
            code => Err(AdminError::new(code, text(c::rd_kafka_error_string(error)).into_owned())),
        }
    }
}

/// # Safety
/// `group` stays valid for `'a`.
unsafe fn partitions_of<'a>(
    group: *const c::rd_kafka_group_result_t,
) -> Result<impl Iterator<Item = &'a Entry>, AdminError> {
    // SAFETY: the caller vouches for it.
    unsafe {
        check(c::rd_kafka_group_result_error(group))?;
        Ok(entries(c::rd_kafka_group_result_partitions(group)).iter())
    }
}

fn listing(group: &str, kind: c_int, state: c_int) -> Listing {
    // SAFETY: the names are static, or null for a number that has none.
    let (kind, state) = unsafe {
        (text(c::rd_kafka_consumer_group_type_name(kind)), text(c::rd_kafka_consumer_group_state_name(state)))
    };
    Listing { group: group.to_owned(), kind: kind.into_owned(), state: state.into_owned() }
}

/// # Safety
/// `group` is live.
unsafe fn group(group: *const c::rd_kafka_ConsumerGroupDescription_t) -> Result<Group, AdminError> {
    // SAFETY: everything that is read here belongs to `group`.
    unsafe {
        let name = text(c::rd_kafka_ConsumerGroupDescription_group_id(group));
        check(c::rd_kafka_ConsumerGroupDescription_error(group))
            .map_err(|admin_error| admin_error.about(&name))?;
        let mut members: Vec<_> = (0..c::rd_kafka_ConsumerGroupDescription_member_count(group))
            .map(|index| member(c::rd_kafka_ConsumerGroupDescription_member(group, index)))
            .collect();
        members.sort_unstable_by(|a, b| a.consumer_id.cmp(&b.consumer_id));
        let kind = c::rd_kafka_ConsumerGroupDescription_type(group);
        Ok(Group {
            listing: listing(&name, kind, c::rd_kafka_ConsumerGroupDescription_state(group)),
            coordinator: c::rd_kafka_ConsumerGroupDescription_coordinator(group)
                .as_ref()
                .map(|node| Broker::read(node)),
            assignment_strategy: text(c::rd_kafka_ConsumerGroupDescription_partition_assignor(group))
                .into_owned(),
            members,
        })
    }
}

/// # Safety
/// `member` is live.
unsafe fn member(member: *const c::rd_kafka_MemberDescription_t) -> Member {
    // SAFETY: everything that is read here belongs to `member`. An assignment that it lacks is null.
    unsafe {
        let partitions = |assignment: *const c::rd_kafka_MemberAssignment_t| {
            let list = c::rd_kafka_MemberAssignment_partitions(assignment.as_ref()?);
            let mut names: Vec<_> = entries(list).iter().map(Entry::name).collect();
            names.sort_unstable();
            Some(names)
        };
        let instance = text(c::rd_kafka_MemberDescription_group_instance_id(member)).into_owned();
        Member {
            consumer_id: text(c::rd_kafka_MemberDescription_consumer_id(member)).into_owned(),
            group_instance_id: Some(instance).filter(|id| !id.is_empty()),
            host: text(c::rd_kafka_MemberDescription_host(member)).into_owned(),
            client_id: text(c::rd_kafka_MemberDescription_client_id(member)).into_owned(),
            assignment: partitions(c::rd_kafka_MemberDescription_assignment(member)).unwrap_or_default(),
            target_assignment: partitions(c::rd_kafka_MemberDescription_target_assignment(member)),
        }
    }
}
