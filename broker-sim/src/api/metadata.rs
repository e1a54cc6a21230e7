//! Metadata: the brokers that a client can reach from its listener, and each partition's leader and replicas.
//!
//! A missing topic is created if both the request and the broker allow it. As in Kafka, the response to that
//! request still reports the topic as unknown.

use std::collections::HashSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse, TopicName};
use uuid::Uuid;

use super::{Handler, RequestContext, text};
use crate::acl::{Operation, Resource};
use crate::controller::{Metadata, NewTopic, PartitionState, Topic, check_topic_name, is_internal};

const DENIED: ResponseError = ResponseError::TopicAuthorizationFailed;

impl Handler for MetadataRequest {
    async fn handle(self, cx: &RequestContext) -> MetadataResponse {
        let metadata = cx.broker.metadata();
        let wanted = self.topics.as_deref().filter(|topics| cx.version > 0 || !topics.is_empty());
        let mut topics = match wanted {
            None => {
                let visible =
                    metadata.topics().filter(|it| cx.may(Operation::Describe, Resource::Topic(&it.name)));
                visible.map(|topic| describe(topic, &metadata, cx)).collect()
            }
            Some(wanted) if wanted.iter().all(|topic| topic.name.is_some() && topic.topic_id.is_nil()) => {
                by_name(wanted, self.allow_auto_topic_creation, &metadata, cx)
            }
            Some(_) if cx.version < 12 => return self.refuse(cx.version, ResponseError::InvalidRequest),
            Some(wanted) => by_id(wanted, &metadata, cx),
        };
        if self.include_topic_authorized_operations {
            for topic in topics.iter_mut().filter(|topic| topic.error_code != DENIED.code()) {
                if let Some(name) = &topic.name {
                    topic.topic_authorized_operations = cx.operations(Resource::Topic(name));
                }
            }
        }
        let brokers = metadata.live_brokers().filter_map(|(id, broker)| {
            let endpoint = broker.endpoint(&cx.listener)?;
            let entry =
                MetadataResponseBroker::default().with_node_id(id.into()).with_host(text(&endpoint.host));
            Some(entry.with_port(endpoint.port.into()).with_rack(broker.rack.as_deref().map(text)))
        });
        let mut response = MetadataResponse::default()
            .with_brokers(brokers.collect())
            .with_cluster_id(Some(text(&metadata.cluster_id)))
            .with_controller_id(metadata.controller_id().into())
            .with_topics(topics);
        if self.include_cluster_authorized_operations {
            response.cluster_authorized_operations = cx.cluster_operations();
        }
        response
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> MetadataResponse {
        let topics = self.topics.iter().flatten().map(|topic| {
            failure(Some(topic.name.clone().unwrap_or_default()), error).with_topic_id(topic.topic_id)
        });
        MetadataResponse::default().with_topics(topics.collect()).with_error_code(error.code())
    }
}

fn by_name(
    wanted: &[MetadataRequestTopic],
    may_create: bool,
    metadata: &Metadata,
    cx: &RequestContext,
) -> Vec<MetadataResponseTopic> {
    let (mut topics, mut missing, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    let settings = cx.broker.settings();
    let creates = may_create && settings.flag("auto.create.topics.enable");
    let needs_own_right = creates && !cx.may(Operation::Create, Resource::Cluster);
    for name in wanted.iter().filter_map(|topic| topic.name.as_ref()).filter(|&name| seen.insert(name)) {
        let is_denied = |operation| cx.require(operation, Resource::Topic(name)).is_err();
        match (metadata.topic(name), check_topic_name(name)) {
            (found, _)
                if is_denied(Operation::Describe)
                    || (found.is_none() && needs_own_right && is_denied(Operation::Create)) =>
            {
                topics.push(failure(Some(name.clone()), DENIED));
            }
            (Some(topic), _) => topics.push(describe(topic, metadata, cx)),
            (None, Err(api_error)) => topics.push(failure(Some(name.clone()), api_error.error)),
            (None, Ok(())) => missing.push(name),
        }
    }
    if creates && !missing.is_empty() {
        let created = cx.broker.control(|controller| {
            let create = |name: &&TopicName| {
                controller.create_topic(NewTopic::automatic(name, &settings), false).err()
            };
            missing
                .iter()
                .filter_map(create)
                .find(|api_error| api_error.error != ResponseError::TopicAlreadyExists)
        });
        if let Some(api_error) = created.unwrap_or_else(Some) {
            tracing::warn!(error = %api_error.error, reason = api_error.message, "a topic was not auto-created");
        }
    }
    topics.extend(missing.into_iter().map(|name| {
        failure(Some(name.clone()), ResponseError::UnknownTopicOrPartition)
            .with_is_internal(is_internal(name))
    }));
    topics
}

/// If a request names any topic by id, Kafka ignores the topics that it gives by name.
fn by_id(
    wanted: &[MetadataRequestTopic],
    metadata: &Metadata,
    cx: &RequestContext,
) -> Vec<MetadataResponseTopic> {
    let mut seen = HashSet::from([Uuid::nil()]);
    let ids = wanted.iter().map(|topic| topic.topic_id).filter(|&id| seen.insert(id));
    ids.map(|id| match metadata.topic_by_id(id) {
        Some(topic) => match cx.require(Operation::Describe, Resource::Topic(&topic.name)) {
            Ok(()) => describe(topic, metadata, cx),
            Err(denial) => failure(None, denial).with_topic_id(id),
        },
        None => failure(None, ResponseError::UnknownTopicId).with_topic_id(id),
    })
    .collect()
}

fn failure(name: Option<TopicName>, error: ResponseError) -> MetadataResponseTopic {
    MetadataResponseTopic::default().with_name(name).with_error_code(error.code())
}

fn describe(topic: &Topic, metadata: &Metadata, cx: &RequestContext) -> MetadataResponseTopic {
    let partitions =
        topic.indexed().map(|(index, state)| partition(state, metadata, cx).with_partition_index(index));
    MetadataResponseTopic::default()
        .with_name(Some(text(&topic.name)))
        .with_topic_id(topic.id)
        .with_is_internal(topic.is_internal())
        .with_partitions(partitions.collect())
}

fn partition(state: &PartitionState, metadata: &Metadata, cx: &RequestContext) -> MetadataResponsePartition {
    let is_reachable = |id: &i32| metadata.address_of(*id, &cx.listener).is_some();
    // Version 0 omits the unreachable replicas, and reports REPLICA_NOT_AVAILABLE.
    let listed = |ids: &[i32]| -> Vec<BrokerId> {
        ids.iter().filter(|id| cx.version > 0 || is_reachable(id)).map(|&id| id.into()).collect()
    };
    let (leader, replicas) = (state.leader.filter(is_reachable), listed(&state.replicas));
    let error = match leader {
        None if state.leader.is_some() && cx.version >= 6 => Some(ResponseError::ListenerNotFound),
        None => Some(ResponseError::LeaderNotAvailable),
        Some(_) => (replicas.len() < state.replicas.len()).then_some(ResponseError::ReplicaNotAvailable),
    };
    MetadataResponsePartition::default()
        .with_error_code(error.map_or(0, |error| error.code()))
        .with_leader_id(leader.unwrap_or(-1).into())
        .with_leader_epoch(state.leader_epoch)
        .with_replica_nodes(replicas)
        .with_isr_nodes(listed(state.listed_isr()))
        .with_offline_replicas(
            state.replicas.iter().filter(|id| !is_reachable(id)).map(|&id| id.into()).collect(),
        )
}
