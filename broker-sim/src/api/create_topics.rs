//! CreateTopics: creates topics from a partition count and replication factor, or from a replica assignment.
//!
//! The response is sent once the new partitions have leaders. From version 5 it includes each topic's
//! settings.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};

use super::admin_support::{check_new_partitions, distinct, from_wire, invalid, repeated, status};
use super::{Handler, RequestContext};
use crate::acl::{Operation, Resource};
use crate::config::{Overrides, SettingsView};
use crate::controller::{Controller, Layout, NewTopic};
use crate::error::ApiError;

/// The name of KRaft's metadata log, which no topic may use.
const METADATA_TOPIC: &str = "__cluster_metadata";

impl Handler for CreateTopicsRequest {
    async fn handle(self, cx: &RequestContext) -> CreateTopicsResponse {
        let repeats = repeated(self.topics.iter().map(|topic| &topic.name));
        let results = cx.broker.control(|controller| {
            let default = controller.settings().long("num.partitions");
            check_new_partitions(self.topics.iter().map(|topic| match topic.num_partitions {
                _ if !topic.assignments.is_empty() => topic.assignments.len() as i64,
                -1 => default,
                count => count.into(),
            }))?;
            let results = distinct(&self.topics, |topic| &topic.name).map(|topic| {
                if repeats.contains(&topic.name) {
                    return result(topic, Err(invalid("The request names the topic twice.")));
                }
                result(topic, create(controller, topic, self.validate_only, cx))
            });
            Ok(CreateTopicsResponse::default().with_topics(results.collect()))
        });
        results.flatten().unwrap_or_else(|api_error| refuse(&self, &api_error))
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> CreateTopicsResponse {
        refuse(self, &error.into())
    }
}

fn refuse(request: &CreateTopicsRequest, api_error: &ApiError) -> CreateTopicsResponse {
    let results = request.topics.iter().map(|topic| result(topic, Err(api_error.clone())));
    CreateTopicsResponse::default().with_topics(results.collect())
}

fn result(topic: &CreatableTopic, created: Result<CreatableTopicResult, ApiError>) -> CreatableTopicResult {
    let (code, message) = status(&created);
    created
        .unwrap_or_default()
        .with_name(topic.name.clone())
        .with_error_code(code)
        .with_error_message(message)
}

fn create(
    controller: &mut Controller,
    topic: &CreatableTopic,
    validate_only: bool,
    cx: &RequestContext,
) -> Result<CreatableTopicResult, ApiError> {
    if topic.name.as_str() == METADATA_TOPIC {
        return Err(invalid(format!("The name {METADATA_TOPIC} is reserved.")));
    }
    let resource = Resource::Topic(&topic.name);
    if !cx.may(Operation::Create, Resource::Cluster) {
        cx.require(Operation::Create, resource)?;
    }
    let configs = configs(topic)?;
    let settings = controller.settings().topic(&configs);
    let new = NewTopic { name: topic.name.to_string(), layout: layout(topic)?, configs };
    let created = controller.create_topic(new, validate_only)?;
    let result = CreatableTopicResult::default().with_topic_id(created.id);
    if !cx.may(Operation::DescribeConfigs, resource) {
        return Ok(result.with_topic_config_error_code(resource.denial().code()));
    }
    Ok(result
        .with_num_partitions(created.partitions as i32)
        .with_replication_factor(created.replicas as i16)
        .with_configs(Some(report(&settings))))
}

fn configs(topic: &CreatableTopic) -> Result<Overrides, ApiError> {
    let entries = topic.configs.iter().map(|config| {
        let name = config.name.as_str();
        let null =
            || ApiError::new(ResponseError::InvalidConfig, format!("The setting {name:?} cannot be null."));
        Ok((name.to_owned(), config.value.as_ref().ok_or_else(null)?.to_string()))
    });
    entries.collect()
}

fn layout(topic: &CreatableTopic) -> Result<Layout, ApiError> {
    let given = |count: i32| (count != -1).then_some(count);
    let (partitions, replicas) = (given(topic.num_partitions), given(topic.replication_factor.into()));
    if topic.assignments.is_empty() {
        return Ok(Layout::Counted { partitions, replicas });
    }
    if partitions.or(replicas).is_some() {
        return Err(invalid(
            "With assigned replicas, the partition count and replication factor must be -1.",
        ));
    }
    let mut assignments: Vec<_> = topic.assignments.iter().collect();
    assignments.sort_by_key(|assignment| assignment.partition_index);
    if !(0..).zip(&assignments).all(|(index, assignment)| assignment.partition_index == index) {
        let message = "The assigned partitions must be numbered from 0, each once and with no gap.";
        return Err(ApiError::new(ResponseError::InvalidReplicaAssignment, message));
    }
    Ok(Layout::Assigned(assignments.iter().map(|assignment| from_wire(&assignment.broker_ids)).collect()))
}

fn report(settings: &SettingsView) -> Vec<CreatableTopicConfigs> {
    let entries = settings.listed().map(|(definition, source)| {
        CreatableTopicConfigs::default()
            .with_name(definition.name.into())
            .with_value(settings.reported(definition).map(Into::into))
            .with_config_source(source as i8)
    });
    entries.collect()
}
