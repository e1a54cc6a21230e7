//! DeleteTopics: deletes topics with their files, by name or, from version 6, by id.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};
use uuid::Uuid;

use super::admin_support::{distinct, invalid, repeated, status};
use super::{Call, Handler, text};
use crate::acl::{Operation, Resource};
use crate::controller::{Controller, Metadata};
use crate::error::Refusal;

/// A name or an id, as the request gives them.
type Target = (Option<TopicName>, Uuid);

impl Handler for DeleteTopicsRequest {
    async fn handle(self, call: &Call) -> DeleteTopicsResponse {
        if !call.broker.settings().flag("delete.topic.enable") {
            let error = if call.version < 3 {
                ResponseError::InvalidRequest
            } else {
                ResponseError::TopicDeletionDisabled
            };
            return refuse(&self, &Refusal::new(error, "delete.topic.enable is false."));
        }
        let deleted = call.broker.control(|controller| delete(controller, &targets(&self), call));
        deleted.unwrap_or_else(|refusal| refuse(&self, &refusal))
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> DeleteTopicsResponse {
        refuse(self, &error.into())
    }
}

fn targets(request: &DeleteTopicsRequest) -> Vec<Target> {
    let named = request.topic_names.iter().map(|name| (Some(name.clone()), Uuid::nil()));
    named.chain(request.topics.iter().map(|topic| (topic.name.clone(), topic.topic_id))).collect()
}

fn refuse(request: &DeleteTopicsRequest, refusal: &Refusal) -> DeleteTopicsResponse {
    let results = targets(request).into_iter().map(|target| result(target, Err(refusal.clone())));
    DeleteTopicsResponse::default().with_responses(results.collect())
}

fn result((name, id): Target, deleted: Result<(), Refusal>) -> DeletableTopicResult {
    let (code, message) = status(&deleted);
    DeletableTopicResult::default()
        .with_name(name)
        .with_topic_id(id)
        .with_error_code(code)
        .with_error_message(message)
}

fn delete(controller: &mut Controller, targets: &[Target], call: &Call) -> DeleteTopicsResponse {
    let twice = || invalid("The request names the topic twice.");
    let repeats = repeated(targets);
    let (mut results, mut found) = (Vec::new(), Vec::new());
    for target in distinct(targets, |target| target) {
        if repeats.contains(target) {
            results.push(result(target.clone(), Err(twice())));
            continue;
        }
        let topic = find(controller.metadata(), target);
        match (denial(target, topic.as_ref().ok(), call), topic) {
            (Some(denial), _) => results.push(denial),
            (None, Ok(topic)) => found.push(topic),
            (None, Err(refusal)) => results.push(result(target.clone(), Err(refusal))),
        }
    }
    // A topic may be there once by name and once by id.
    let repeats = repeated(&found);
    for topic in distinct(&found, |topic| topic) {
        let deleted = if repeats.contains(topic) { Err(twice()) } else { controller.delete_topic(topic.1) };
        results.push(result(topic.clone(), deleted));
    }
    DeleteTopicsResponse::default().with_responses(results)
}

/// A client that may not describe a topic learns neither its name nor whether the name is in use.
fn denial((name, id): &Target, found: Option<&Target>, call: &Call) -> Option<DeletableTopicResult> {
    let known_name = found.map_or(name, |(name, _)| name).as_ref()?;
    let topic = Resource::Topic(known_name);
    let may_describe = call.may(Operation::Describe, topic);
    if call.may(Operation::Delete, Resource::Cluster) || found.is_none() && may_describe {
        return None;
    }
    let needed = if name.is_some() && !may_describe { Operation::Describe } else { Operation::Delete };
    let error = call.require(needed, topic).err()?;
    let shown = if may_describe { Some(known_name.clone()) } else { name.clone() };
    Some(result((shown, *id), Err(error.into())))
}

/// Completes the name or the id with the other.
fn find(metadata: &Metadata, (name, id): &Target) -> Result<Target, Refusal> {
    let topic = match (name, id.is_nil()) {
        (Some(name), true) => metadata.topic(name).ok_or_else(|| Refusal::unknown_topic(name)),
        (None, false) => metadata.topic_by_id(*id).ok_or_else(Refusal::unknown_topic_id),
        _ => Err(invalid("A topic must be given by either its name or its id.")),
    }?;
    Ok((Some(text(&topic.name)), topic.id))
}
