//! Turns the results of admin requests into plain data.

use std::ffi::{c_char, c_int};
use std::marker::PhantomData;

use crate::client::admin::{
    AdminError, AdminResult, BrokerInfo, ClusterInfo, GroupDescription, GroupListing, LayoutResults,
    MemberDescription, PartitionInfo, PartitionOffsets, Positions, SetBy, SettingsByTopic, TopicId,
    TopicLayout,
};
use crate::client::rdkafka::ffi::{self as c, ErrorCode, ErrorKind};
use crate::client::rdkafka::list::{Entry, entries};
use crate::client::rdkafka::queue::Event;
use crate::client::rdkafka::{array, text};

/// One of librdkafka's accessors. It takes a `const` object, and returns a value or a pointer into the same event.
type Accessor<T, Value> = unsafe extern "C" fn(*const T) -> Value;
type ArrayAccessor<T, Item> = unsafe extern "C" fn(*const T, *mut usize) -> *mut *const Item;

/// A non-null pointer to an object inside a result event. It cannot outlive the event.
pub(super) struct Borrowed<'event, T>(*const T, PhantomData<&'event T>);

/// rdkafka.h defines the result type of every admin request as the event itself.
pub(super) type ResultEvent<'event> = Borrowed<'event, c::rd_kafka_event_t>;

impl<'event, T> Borrowed<'event, T> {
    fn new(pointer: *const T) -> Option<Self> {
        (!pointer.is_null()).then_some(Self(pointer, PhantomData))
    }

    fn get<Value>(&self, accessor: Accessor<T, Value>) -> Value {
        // SAFETY: the object is live, and an accessor only reads it.
        unsafe { accessor(self.0) }
    }

    /// A null string reads as empty.
    fn text(&self, accessor: Accessor<T, *const c_char>) -> String {
        // SAFETY: the string belongs to the event.
        unsafe { text(self.get(accessor)) }.into_owned()
    }

    fn child<Child>(&self, accessor: Accessor<T, *const Child>) -> Option<Borrowed<'event, Child>> {
        Borrowed::new(self.get(accessor))
    }

    pub(super) fn items<Item>(&self, accessor: ArrayAccessor<T, Item>) -> Vec<Borrowed<'event, Item>> {
        let mut count = 0;
        // SAFETY: the object is live, and the array belongs to the event and has the length that the accessor reports.
        let items = unsafe { array(accessor(self.0, &raw mut count), count) };
        items.iter().copied().filter_map(Borrowed::new).collect()
    }

    /// A null list reads as empty.
    fn entries(&self, accessor: Accessor<T, *const c::rd_kafka_topic_partition_list_t>) -> &'event [Entry] {
        // SAFETY: the list belongs to the event.
        unsafe { entries(self.get(accessor)) }
    }

    /// Fails if the object has an error.
    fn check(&self, accessor: Accessor<T, *const c::rd_kafka_error_t>) -> AdminResult<()> {
        self.child(accessor).map_or(Ok(()), check_error)
    }
}

impl<'event> ResultEvent<'event> {
    pub(super) fn result_of(event: &'event Event) -> Self {
        Self(event.ptr(), PhantomData)
    }

    /// The partitions in the result of a request about one group, unless the request failed for the whole group.
    pub(super) fn group_partitions(
        &self,
        accessor: ArrayAccessor<c::rd_kafka_event_t, c::rd_kafka_group_result_t>,
    ) -> AdminResult<&'event [Entry]> {
        let Some(group) = self.items(accessor).pop() else { return Ok(&[]) };
        group.check(c::rd_kafka_group_result_error)?;
        Ok(group.entries(c::rd_kafka_group_result_partitions))
    }
}

/// Classifies an error. `reason` is the message that came with it, and may be empty.
pub(super) fn admin_error(code: ErrorCode, reason: String) -> AdminError {
    use ErrorKind::*;
    let is_fatal = matches!(
        code.kind(),
        InvalidArgument
            | InvalidTopic
            | InvalidPartitions
            | InvalidReplicationFactor
            | InvalidReplicaAssignment
            | InvalidConfig
            | InvalidRequest
            | PolicyViolation
            | UnsupportedFeature
            | UnsupportedVersion
            | TopicAuthorizationFailed
            | ClusterAuthorizationFailed
            | GroupAuthorizationFailed
            | Authentication
            | TopicDeletionDisabled
            | InvalidGroupId
            | GroupIdNotFound
            | NonEmptyGroup
    );
    AdminError { reason: code.message(reason), is_retriable: !is_fatal }
}

impl From<ErrorCode> for AdminError {
    fn from(code: ErrorCode) -> Self {
        admin_error(code, String::new())
    }
}

fn check_error(error: Borrowed<'_, c::rd_kafka_error_t>) -> AdminResult<()> {
    match error.get(c::rd_kafka_error_code) {
        ErrorCode::NONE => Ok(()),
        code => Err(admin_error(code, error.text(c::rd_kafka_error_string))),
    }
}

/// Fails with the first error other than the `harmless` one, and counts the topics that have the harmless one.
pub(super) fn check_topics(
    topics: Vec<Borrowed<'_, c::rd_kafka_topic_result_t>>,
    harmless: Option<ErrorKind>,
) -> AdminResult<usize> {
    let mut count = 0;
    for topic in &topics {
        match topic.get(c::rd_kafka_topic_result_error) {
            ErrorCode::NONE => {}
            code if Some(code.kind()) == harmless => count += 1,
            code => {
                let error = admin_error(code, topic.text(c::rd_kafka_topic_result_error_string));
                let name = topic.text(c::rd_kafka_topic_result_name);
                return Err(if topics.len() == 1 { error } else { error.about(name) });
            }
        }
    }
    Ok(count)
}

pub(super) fn cluster(result: ResultEvent<'_>) -> AdminResult<ClusterInfo> {
    let nodes = result.items(c::rd_kafka_DescribeCluster_result_nodes);
    let mut brokers = Vec::from_iter(nodes.into_iter().map(broker));
    brokers.sort_unstable_by_key(|broker| broker.id);
    Ok(ClusterInfo { cluster_id: result.text(c::rd_kafka_DescribeCluster_result_cluster_id), brokers })
}

fn broker(node: Borrowed<'_, c::rd_kafka_Node_t>) -> BrokerInfo {
    BrokerInfo {
        id: node.get(c::rd_kafka_Node_id),
        host: node.text(c::rd_kafka_Node_host),
        port: node.get(c::rd_kafka_Node_port),
        rack: Some(node.text(c::rd_kafka_Node_rack)).filter(|rack| !rack.is_empty()),
    }
}

pub(super) fn layouts(result: ResultEvent<'_>) -> AdminResult<LayoutResults> {
    let mut found = LayoutResults::new();
    for topic in result.items(c::rd_kafka_DescribeTopics_result_topics) {
        let (name, error) =
            (topic.text(c::rd_kafka_TopicDescription_name), topic.child(c::rd_kafka_TopicDescription_error));
        let layout = match error.map_or(ErrorCode::NONE, |error| error.get(c::rd_kafka_error_code)) {
            ErrorCode::NONE => Ok(layout(topic)),
            code if code.kind() == ErrorKind::UnknownTopicOrPartition => continue,
            code => match AdminError::from(code).about(&name) {
                error if error.is_retriable => return Err(error),
                error => Err(error),
            },
        };
        found.insert(name.into(), layout);
    }
    Ok(found)
}

fn layout(topic: Borrowed<'_, c::rd_kafka_TopicDescription_t>) -> TopicLayout {
    let id_of = |node: Borrowed<'_, _>| node.get(c::rd_kafka_Node_id);
    let partition = |info: &Borrowed<'_, _>| PartitionInfo {
        partition: info.get(c::rd_kafka_TopicPartitionInfo_partition),
        leader: info.child(c::rd_kafka_TopicPartitionInfo_leader).map(id_of),
        replicas: info.items(c::rd_kafka_TopicPartitionInfo_replicas).into_iter().map(id_of).collect(),
        isr: info.items(c::rd_kafka_TopicPartitionInfo_isr).into_iter().map(id_of).collect(),
    };
    let mut partitions =
        Vec::from_iter(topic.items(c::rd_kafka_TopicDescription_partitions).iter().map(partition));
    partitions.sort_unstable_by_key(|info| info.partition);
    let id = topic.child(c::rd_kafka_TopicDescription_topic_id).map(|uuid| {
        let half = |accessor| u128::from(i64::cast_unsigned(uuid.get(accessor)));
        half(c::rd_kafka_Uuid_most_significant_bits) << 64 | half(c::rd_kafka_Uuid_least_significant_bits)
    });
    let is_internal = topic.get(c::rd_kafka_TopicDescription_is_internal) != 0;
    TopicLayout { id: id.filter(|id| *id != 0).map(TopicId), is_internal, partitions }
}

pub(super) fn settings(result: ResultEvent<'_>) -> AdminResult<SettingsByTopic> {
    use c::rd_kafka_ConfigSource_t::*;
    let setting = |entry: &Borrowed<'_, _>| {
        let set_by = match entry.get(c::rd_kafka_ConfigEntry_source) {
            source if source == RD_KAFKA_CONFIG_SOURCE_DEFAULT_CONFIG as c_int => SetBy::Nobody,
            source if source == RD_KAFKA_CONFIG_SOURCE_DYNAMIC_TOPIC_CONFIG as c_int => SetBy::Topic,
            _ => SetBy::Cluster,
        };
        (entry.text(c::rd_kafka_ConfigEntry_name), (entry.text(c::rd_kafka_ConfigEntry_value), set_by))
    };
    let mut found = SettingsByTopic::new();
    for topic in result.items(c::rd_kafka_DescribeConfigs_result_resources) {
        let settings = match topic.get(c::rd_kafka_ConfigResource_error) {
            ErrorCode::NONE => topic.items(c::rd_kafka_ConfigResource_configs).iter().map(setting).collect(),
            code if code.kind() == ErrorKind::UnknownTopicOrPartition => continue,
            code => return Err(code.into()),
        };
        found.insert(topic.text(c::rd_kafka_ConfigResource_name).into(), settings);
    }
    Ok(found)
}

/// Fails with the first entry's error, if any has one. Entries without an offset are left out.
pub(super) fn positions(entries: &[Entry]) -> AdminResult<Positions> {
    match entries.iter().find(|entry| entry.code().is_error()) {
        Some(entry) => Err(AdminError::from(entry.code()).about(entry.name())),
        None => Ok(entries.iter().filter_map(|entry| Some((entry.name(), entry.position()?))).collect()),
    }
}

/// The offsets in a ListOffsets result. Partitions with an error are left out.
pub(super) fn offsets(result: ResultEvent<'_>) -> AdminResult<PartitionOffsets> {
    let offset = |info: &Borrowed<'_, _>| {
        // SAFETY: every info has an entry, which belongs to the event and is copied here.
        let entry = unsafe { Entry::at(info.get(c::rd_kafka_ListOffsetsResultInfo_topic_partition).cast()) };
        entry.position().filter(|_| !entry.code().is_error()).map(|end| (entry.name(), end.offset))
    };
    Ok(result.items(c::rd_kafka_ListOffsets_result_infos).iter().filter_map(offset).collect())
}

pub(super) fn listings(result: ResultEvent<'_>) -> AdminResult<Vec<GroupListing>> {
    result.items(c::rd_kafka_ListConsumerGroups_result_errors).into_iter().try_for_each(check_error)?;
    let read = |group: &Borrowed<'_, _>| {
        listing(
            group.text(c::rd_kafka_ConsumerGroupListing_group_id),
            group.get(c::rd_kafka_ConsumerGroupListing_type),
            group.get(c::rd_kafka_ConsumerGroupListing_state),
        )
    };
    Ok(result.items(c::rd_kafka_ListConsumerGroups_result_valid).iter().map(read).collect())
}

fn listing(group: String, kind: c_int, state: c_int) -> GroupListing {
    // SAFETY: the names are static, or null for a number that has no name.
    let (kind, state) = unsafe {
        (text(c::rd_kafka_consumer_group_type_name(kind)), text(c::rd_kafka_consumer_group_state_name(state)))
    };
    GroupListing { group, kind: kind.into_owned(), state: state.into_owned() }
}

pub(super) fn groups(result: ResultEvent<'_>) -> AdminResult<Vec<GroupDescription>> {
    result.items(c::rd_kafka_DescribeConsumerGroups_result_groups).into_iter().map(group).collect()
}

fn group(group: Borrowed<'_, c::rd_kafka_ConsumerGroupDescription_t>) -> AdminResult<GroupDescription> {
    let name = group.text(c::rd_kafka_ConsumerGroupDescription_group_id);
    group.check(c::rd_kafka_ConsumerGroupDescription_error).map_err(|error| error.about(&name))?;
    // SAFETY: the group is live, and its members belong to the same event.
    let member_at =
        |index| Borrowed::new(unsafe { c::rd_kafka_ConsumerGroupDescription_member(group.0, index) });
    let count = group.get(c::rd_kafka_ConsumerGroupDescription_member_count);
    let mut members = Vec::from_iter((0..count).filter_map(member_at).map(member));
    members.sort_unstable_by(|a, b| a.consumer_id.cmp(&b.consumer_id));
    let kind = group.get(c::rd_kafka_ConsumerGroupDescription_type);
    Ok(GroupDescription {
        listing: listing(name, kind, group.get(c::rd_kafka_ConsumerGroupDescription_state)),
        coordinator: group.child(c::rd_kafka_ConsumerGroupDescription_coordinator).map(broker),
        assignment_strategy: group.text(c::rd_kafka_ConsumerGroupDescription_partition_assignor),
        members,
    })
}

fn member(member: Borrowed<'_, c::rd_kafka_MemberDescription_t>) -> MemberDescription {
    let partitions = |accessor| {
        let entries = member.child(accessor)?.entries(c::rd_kafka_MemberAssignment_partitions);
        let mut names = Vec::from_iter(entries.iter().map(Entry::name));
        names.sort_unstable();
        Some(names)
    };
    let instance = member.text(c::rd_kafka_MemberDescription_group_instance_id);
    MemberDescription {
        consumer_id: member.text(c::rd_kafka_MemberDescription_consumer_id),
        group_instance_id: Some(instance).filter(|id| !id.is_empty()),
        host: member.text(c::rd_kafka_MemberDescription_host),
        client_id: member.text(c::rd_kafka_MemberDescription_client_id),
        assignment: partitions(c::rd_kafka_MemberDescription_assignment).unwrap_or_default(),
        target_assignment: partitions(c::rd_kafka_MemberDescription_target_assignment),
    }
}
