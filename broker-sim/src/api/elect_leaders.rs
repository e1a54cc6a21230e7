//! ElectLeaders: preferred or unclean elections, for the partitions named or for all that need one.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};

use super::admin_support::{invalid, status};
use super::{Handler, RequestContext, text};
use crate::acl::{Operation, Resource};
use crate::controller::{Controller, Election};
use crate::error::ApiError;

impl Handler for ElectLeadersRequest {
    async fn handle(self, cx: &RequestContext) -> ElectLeadersResponse {
        if let Err(error) = cx.require(Operation::Alter, Resource::Cluster) {
            return self.refuse(cx.version, error);
        }
        let election = match self.election_type {
            0 => Election::Preferred,
            1 => Election::Unclean,
            other => {
                return refuse(&self, cx.version, &invalid(format!("There is no election type {other}.")));
            }
        };
        let elected = cx.broker.control(|controller| match &self.topic_partitions {
            Some(topics) => respond(topics, |topic, index| controller.elect(topic, index, election)),
            None => elect_everywhere(controller, election),
        });
        elected.unwrap_or_else(|api_error| refuse(&self, cx.version, &api_error))
    }

    fn refuse(&self, version: i16, error: ResponseError) -> ElectLeadersResponse {
        refuse(self, version, &error.into())
    }
}

fn refuse(request: &ElectLeadersRequest, version: i16, api_error: &ApiError) -> ElectLeadersResponse {
    let response =
        respond(request.topic_partitions.as_deref().unwrap_or_default(), |_, _| Err(api_error.clone()));
    response.with_error_code(if version >= 1 { api_error.error.code() } else { 0 })
}

/// Reports every topic, but only the partitions that needed an election.
fn elect_everywhere(controller: &mut Controller, election: Election) -> ElectLeadersResponse {
    let topics = controller.metadata().topics().map(|topic| {
        let indexes = topic.indexed().map(|(index, _)| index);
        TopicPartitions::default().with_topic(text(&topic.name)).with_partitions(indexes.collect())
    });
    let topics: Vec<_> = topics.collect();
    let mut response = respond(&topics, |topic, index| controller.elect(topic, index, election));
    for topic in &mut response.replica_election_results {
        topic.partition_result.retain(|result| result.error_code != ResponseError::ElectionNotNeeded.code());
    }
    response
}

fn respond(
    topics: &[TopicPartitions],
    mut elect: impl FnMut(&str, i32) -> Result<(), ApiError>,
) -> ElectLeadersResponse {
    let results = topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|&index| {
            let (code, message) = status(&elect(&topic.topic, index));
            PartitionResult::default()
                .with_partition_id(index)
                .with_error_code(code)
                .with_error_message(message)
        });
        ReplicaElectionResult::default()
            .with_topic(topic.topic.clone())
            .with_partition_result(partitions.collect())
    });
    ElectLeadersResponse::default().with_replica_election_results(results.collect())
}
