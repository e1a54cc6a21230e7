//! DescribeConfigs: the settings of topics, brokers and groups, each with where its value comes from.
//!
//! A broker lists only the settings in broker-sim's table, not all of Kafka's. The documentation field is
//! always null.

use std::collections::HashSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};

use super::admin_support::status_with_text;
use super::config_support::resource;
use super::{Handler, RequestContext, text};
use crate::acl::Operation;
use crate::config::{ConfigResource, Kind, Level, Overrides, Source};
use crate::error::ApiError;

type Entries = Vec<DescribeConfigsResourceResult>;

impl Handler for DescribeConfigsRequest {
    async fn handle(self, cx: &RequestContext) -> DescribeConfigsResponse {
        let mut described = HashSet::new();
        let results = self.resources.iter().filter_map(|asked| {
            let keys: HashSet<&str> =
                asked.configuration_keys.iter().flatten().map(|key| key.as_str()).collect();
            let resource =
                resource(asked.resource_type, &asked.resource_name, Operation::DescribeConfigs, cx);
            // Describe a repeated resource only once. Otherwise a small request could ask for a response of
            // gigabytes.
            if resource.as_ref().is_ok_and(|resource| !described.insert(resource.clone())) {
                return None;
            }
            Some(result(
                asked,
                resource.and_then(|resource| describe(&resource, &keys, self.include_synonyms, cx)),
            ))
        });
        DescribeConfigsResponse::default().with_results(results.collect())
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> DescribeConfigsResponse {
        let results = self.resources.iter().map(|asked| result(asked, Err(error.into())));
        DescribeConfigsResponse::default().with_results(results.collect())
    }
}

fn result(asked: &DescribeConfigsResource, described: Result<Entries, ApiError>) -> DescribeConfigsResult {
    let (code, message) = status_with_text(&described);
    DescribeConfigsResult::default()
        .with_resource_type(asked.resource_type)
        .with_resource_name(asked.resource_name.clone())
        .with_error_code(code)
        .with_error_message(message)
        .with_configs(described.unwrap_or_default())
}

/// An empty `keys` selects every setting.
fn describe(
    resource: &ConfigResource,
    keys: &HashSet<&str>,
    with_synonyms: bool,
    cx: &RequestContext,
) -> Result<Entries, ApiError> {
    let (metadata, settings, none) = (cx.broker.metadata(), cx.broker.settings(), Overrides::new());
    let values = match (resource, metadata.configs(resource)) {
        (ConfigResource::Topic(_), None) => return Err(ResponseError::UnknownTopicOrPartition.into()),
        (_, values) => values.unwrap_or(&none),
    };
    let view = settings.of_resource(resource, values);
    // The cluster-wide resource lists only the values that were set on it at run time.
    let is_shown = |source| *resource != ConfigResource::Cluster || source == Source::DynamicCluster;
    let wanted = view.listed().filter(|&(definition, source)| {
        (keys.is_empty() || keys.contains(definition.name)) && is_shown(source)
    });
    let entries = wanted.map(|(definition, _)| {
        let is_secret = definition.kind == Kind::Password;
        let mut candidates = view.synonyms(definition);
        let source = candidates.first().map_or(Source::Default, |first| first.source);
        candidates.retain(|_| with_synonyms);
        let synonyms =
            candidates.into_iter().filter(|candidate| is_shown(candidate.source)).map(|candidate| {
                DescribeConfigsSynonym::default()
                    .with_name(candidate.definition.name.into())
                    .with_value((!is_secret).then(|| text(candidate.value)))
                    .with_source(candidate.source as i8)
            });
        DescribeConfigsResourceResult::default()
            .with_name(definition.name.into())
            .with_value(view.reported(definition).map(Into::into))
            .with_read_only(resource.level() == Level::Broker && !definition.is_dynamic)
            .with_is_sensitive(is_secret)
            .with_config_source(source as i8)
            .with_config_type(definition.kind as i8)
            .with_synonyms(synonyms.collect())
            .with_documentation(None)
    });
    Ok(entries.collect())
}
