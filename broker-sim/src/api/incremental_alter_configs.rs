//! IncrementalAlterConfigs: sets or deletes single settings, and adds to or takes from lists.

use std::collections::HashSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::incremental_alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::admin_support::status;
use super::config_support::{ConfigAlteration, alter, not_null};
use super::{Handler, RequestContext};
use crate::config::{ConfigResource, Kind, Overrides, Settings, split_list};
use crate::error::ApiError;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

impl Handler for IncrementalAlterConfigsRequest {
    async fn handle(self, cx: &RequestContext) -> IncrementalAlterConfigsResponse {
        respond(&self, alter(&self.resources, self.validate_only, cx))
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> IncrementalAlterConfigsResponse {
        respond(self, vec![Err(error.into()); self.resources.len()])
    }
}

impl ConfigAlteration for AlterConfigsResource {
    fn target(&self) -> (i8, &str) {
        (self.resource_type, &self.resource_name)
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.configs.iter().map(|config| config.name.as_str())
    }

    fn apply(
        &self,
        resource: &ConfigResource,
        mut values: Overrides,
        settings: &Settings,
    ) -> Result<Overrides, ApiError> {
        for config in &self.configs {
            let name = config.name.as_str();
            let operand = || not_null(name, config.value.as_deref());
            match config.config_operation {
                DELETE => values.remove(name),
                SET => values.insert(name.to_owned(), operand()?.to_owned()),
                operation @ (APPEND | SUBTRACT) => {
                    let (operand, list) = (operand()?, current_list(resource, name, &values, settings)?);
                    values.insert(name.to_owned(), edit_list(&list, operation, operand))
                }
                other => {
                    return Err(ApiError::new(
                        ResponseError::UnknownServerError,
                        format!("There is no operation {other}."),
                    ));
                }
            };
        }
        Ok(values)
    }
}

/// The current value of a list setting. If the resource has no override, this is the value that it inherits.
fn current_list(
    resource: &ConfigResource,
    name: &str,
    values: &Overrides,
    settings: &Settings,
) -> Result<String, ApiError> {
    if resource.level().find(name).is_none_or(|definition| definition.kind != Kind::List) {
        return Err(ApiError::new(
            ResponseError::InvalidConfig,
            format!("The setting {name:?} is not a list."),
        ));
    }
    Ok(settings.of_resource(resource, values).text(name).to_owned())
}

fn edit_list(list: &str, operation: i8, operand: &str) -> String {
    let (mut items, operand) = (split_list(list), split_list(operand));
    if operation == APPEND {
        let mut present: HashSet<_> = items.iter().copied().collect();
        items.extend(operand.into_iter().filter(|&item| present.insert(item)));
    } else {
        let unwanted: HashSet<_> = operand.into_iter().collect();
        items.retain(|item| !unwanted.contains(item));
    }
    items.join(",")
}

fn respond(
    request: &IncrementalAlterConfigsRequest,
    results: Vec<Result<(), ApiError>>,
) -> IncrementalAlterConfigsResponse {
    let responses =
        request.resources.iter().zip(results.iter().map(status)).map(|(resource, (code, message))| {
            AlterConfigsResourceResponse::default()
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name.clone())
                .with_error_code(code)
                .with_error_message(message)
        });
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}
