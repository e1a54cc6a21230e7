//! ListConfigResources: the topics, the brokers, and the groups that have settings of their own.
//!
//! Version 0 lists only client-metrics subscriptions, and broker-sim has none.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};

use super::admin_support::distinct;
use super::config_support::{BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP, TOPIC};
use super::{Handler, RequestContext};
use crate::acl::{Operation, Resource};

impl Handler for ListConfigResourcesRequest {
    async fn handle(self, cx: &RequestContext) -> ListConfigResourcesResponse {
        if let Err(error) = cx.require(Operation::DescribeConfigs, Resource::Cluster) {
            return self.refuse(cx.version, error);
        }
        let kinds: &[i8] = match self.resource_types.as_slice() {
            _ if cx.version == 0 => &[CLIENT_METRICS],
            [] => &[GROUP, BROKER, TOPIC],
            kinds => kinds,
        };
        let metadata = cx.broker.metadata();
        let mut resources = Vec::new();
        for &kind in distinct(kinds, |kind| kind) {
            let names: Vec<String> = match kind {
                TOPIC => metadata.topics().map(|topic| topic.name.clone()).collect(),
                BROKER => metadata.live_brokers().map(|(id, _)| id.to_string()).collect(),
                GROUP => metadata.configured_groups().map(str::to_owned).collect(),
                BROKER_LOGGER | CLIENT_METRICS => Vec::new(),
                _ => return self.refuse(cx.version, ResponseError::UnsupportedVersion),
            };
            let entry = |name: String| {
                ConfigResource::default().with_resource_type(kind).with_resource_name(name.into())
            };
            resources.extend(names.into_iter().map(entry));
        }
        ListConfigResourcesResponse::default().with_config_resources(resources)
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> ListConfigResourcesResponse {
        ListConfigResourcesResponse::default().with_error_code(error.code())
    }
}
