//! CreatePartitions: grows topics to a new partition count.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::admin_support::{check_new_partitions, distinct, from_wire, invalid, repeated, status};
use super::{Handler, RequestContext};
use crate::acl::{Operation, Resource};
use crate::error::ApiError;

impl Handler for CreatePartitionsRequest {
    async fn handle(self, cx: &RequestContext) -> CreatePartitionsResponse {
        let repeats = repeated(self.topics.iter().map(|topic| &topic.name));
        let grown = cx.broker.control(|controller| {
            check_new_partitions(
                self.topics
                    .iter()
                    .filter(|topic| cx.may(Operation::Alter, Resource::Topic(&topic.name)))
                    .filter_map(|topic| {
                        Some(
                            i64::from(topic.count)
                                - controller.metadata().topic(&topic.name)?.partitions.len() as i64,
                        )
                    }),
            )?;
            Ok(respond(&self, |topic| {
                if repeats.contains(&topic.name) {
                    return Err(invalid("The request names the topic twice."));
                }
                cx.require(Operation::Alter, Resource::Topic(&topic.name))?;
                let assignments = topic.assignments.as_ref();
                let assignments =
                    assignments.map(|all| all.iter().map(|one| from_wire(&one.broker_ids)).collect());
                controller.create_partitions(&topic.name, topic.count, assignments, self.validate_only)
            }))
        });
        grown.flatten().unwrap_or_else(|api_error| respond(&self, |_| Err(api_error.clone())))
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> CreatePartitionsResponse {
        respond(self, |_| Err(error.into()))
    }
}

fn respond(
    request: &CreatePartitionsRequest,
    mut grow: impl FnMut(&CreatePartitionsTopic) -> Result<(), ApiError>,
) -> CreatePartitionsResponse {
    let results = distinct(&request.topics, |topic| &topic.name).map(|topic| {
        let (code, message) = status(&grow(topic));
        CreatePartitionsTopicResult::default()
            .with_name(topic.name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}
