//! AlterConfigs: replaces all the run-time settings of topics, brokers and groups.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};

use super::admin_support::status;
use super::config_support::{ConfigAlteration, alter, not_null};
use super::{Handler, RequestContext};
use crate::config::{ConfigResource, Overrides, Settings};
use crate::error::ApiError;

impl Handler for AlterConfigsRequest {
    async fn handle(self, cx: &RequestContext) -> AlterConfigsResponse {
        respond(&self, alter(&self.resources, self.validate_only, cx))
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> AlterConfigsResponse {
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

    fn apply(&self, _: &ConfigResource, _: Overrides, _: &Settings) -> Result<Overrides, ApiError> {
        let values = self.configs.iter().map(|config| {
            Ok((config.name.to_string(), not_null(&config.name, config.value.as_deref())?.to_owned()))
        });
        values.collect()
    }
}

fn respond(request: &AlterConfigsRequest, results: Vec<Result<(), ApiError>>) -> AlterConfigsResponse {
    let responses =
        request.resources.iter().zip(results.iter().map(status)).map(|(resource, (code, message))| {
            AlterConfigsResourceResponse::default()
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name.clone())
                .with_error_code(code)
                .with_error_message(message)
        });
    AlterConfigsResponse::default().with_responses(responses.collect())
}
