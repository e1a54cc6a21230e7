//! DeleteTopics: deletes topics with their files, by name or, from version 6, by id.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};
use uuid::Uuid;

use super::admin_support::{distinct, invalid, repeated, status};
use super::{Handler, RequestContext, text};
use crate::acl::{Operation, Resource};
use crate::controller::{Controller, Metadata};
use crate::error::ApiError;

/// A topic's name and id. A request sets only one of the two.
type TopicRef = (Option<TopicName>, Uuid);

impl Handler for DeleteTopicsRequest {
    async fn handle(self, cx: &RequestContext) -> DeleteTopicsResponse {
        if !cx.broker.settings().flag("delete.topic.enable") {
            let error = if cx.version < 3 {
                ResponseError::InvalidRequest
            } else {
                ResponseError::TopicDeletionDisabled
            };
            return refuse(&self, &ApiError::new(error, "delete.topic.enable is false."));
        }
        let deleted = cx.broker.control(|controller| delete(controller, &targets(&self), cx));
        deleted.unwrap_or_else(|api_error| refuse(&self, &api_error))
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> DeleteTopicsResponse {
        refuse(self, &error.into())
    }
}

fn targets(request: &DeleteTopicsRequest) -> Vec<TopicRef> {
    let named = request.topic_names.iter().map(|name| (Some(name.clone()), Uuid::nil()));
    named.chain(request.topics.iter().map(|topic| (topic.name.clone(), topic.topic_id))).collect()
}

fn refuse(request: &DeleteTopicsRequest, api_error: &ApiError) -> DeleteTopicsResponse {
    let results = targets(request).into_iter().map(|target| result(target, Err(api_error.clone())));
    DeleteTopicsResponse::default().with_responses(results.collect())
}

fn result((name, id): TopicRef, deleted: Result<(), ApiError>) -> DeletableTopicResult {
    let (code, message) = status(&deleted);
    DeletableTopicResult::default()
        .with_name(name)
        .with_topic_id(id)
        .with_error_code(code)
        .with_error_message(message)
}

fn delete(controller: &mut Controller, targets: &[TopicRef], cx: &RequestContext) -> DeleteTopicsResponse {
    let twice = || invalid("The request names the topic twice.");
    let repeats = repeated(targets);
    let (mut results, mut found) = (Vec::new(), Vec::new());
    for target in distinct(targets, |target| target) {
        if repeats.contains(target) {
            results.push(result(target.clone(), Err(twice())));
            continue;
        }
        let topic = find(controller.metadata(), target);
        match (denial(target, topic.as_ref().ok(), cx), topic) {
            (Some(denial), _) => results.push(denial),
            (None, Ok(topic)) => found.push(topic),
            (None, Err(api_error)) => results.push(result(target.clone(), Err(api_error))),
        }
    }
    // The request may name the same topic once by name and once by id.
    let repeats = repeated(&found);
    for topic in distinct(&found, |topic| topic) {
        let deleted = if repeats.contains(topic) { Err(twice()) } else { controller.delete_topic(topic.1) };
        results.push(result(topic.clone(), deleted));
    }
    DeleteTopicsResponse::default().with_responses(results)
}

/// The authorization error for a topic, if any. A client that may not describe the topic learns neither its
/// name nor whether it exists.
fn denial(
    (name, id): &TopicRef,
    found: Option<&TopicRef>,
    cx: &RequestContext,
) -> Option<DeletableTopicResult> {
    let known_name = found.map_or(name, |(name, _)| name).as_ref()?;
    let topic = Resource::Topic(known_name);
    let may_describe = cx.may(Operation::Describe, topic);
    if cx.may(Operation::Delete, Resource::Cluster) || found.is_none() && may_describe {
        return None;
    }
    let needed = if name.is_some() && !may_describe { Operation::Describe } else { Operation::Delete };
    let error = cx.require(needed, topic).err()?;
    let shown = if may_describe { Some(known_name.clone()) } else { name.clone() };
    Some(result((shown, *id), Err(error.into())))
}

/// Looks a topic up by name or by id, and returns both.
fn find(metadata: &Metadata, (name, id): &TopicRef) -> Result<TopicRef, ApiError> {
    let topic = match (name, id.is_nil()) {
        (Some(name), true) => metadata.topic(name).ok_or_else(|| ApiError::unknown_topic(name)),
        (None, false) => metadata.topic_by_id(*id).ok_or_else(ApiError::unknown_topic_id),
        _ => Err(invalid("A topic must be given by either its name or its id.")),
    }?;
    Ok((Some(text(&topic.name)), topic.id))
}
