//! DescribeCluster: the cluster's id and its brokers, as seen from the client's listener.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};

use super::{Handler, RequestContext, text};

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

impl Handler for DescribeClusterRequest {
    async fn handle(self, cx: &RequestContext) -> DescribeClusterResponse {
        if self.endpoint_type != BROKERS {
            let error = match self.endpoint_type {
                CONTROLLERS => ResponseError::MismatchedEndpointType,
                _ => ResponseError::UnsupportedEndpointType,
            };
            return self
                .refuse(cx.version, error)
                .with_error_message(Some("This is a broker's endpoint.".into()));
        }
        let metadata = cx.broker.metadata();
        let listed =
            metadata.brokers.iter().filter(|(_, broker)| broker.alive || self.include_fenced_brokers);
        let brokers = listed.filter_map(|(&id, broker)| {
            let endpoint = broker.endpoint(&cx.listener)?;
            let entry = DescribeClusterBroker::default()
                .with_broker_id(id.into())
                .with_host(text(&endpoint.host))
                .with_port(endpoint.port.into())
                .with_rack(broker.rack.as_deref().map(text))
                .with_is_fenced(!broker.alive);
            Some(entry)
        });
        let mut response = DescribeClusterResponse::default()
            .with_cluster_id(text(&metadata.cluster_id))
            .with_controller_id(metadata.controller_id().into())
            .with_brokers(brokers.collect());
        if self.include_cluster_authorized_operations {
            response.cluster_authorized_operations = cx.cluster_operations();
        }
        response
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> DescribeClusterResponse {
        DescribeClusterResponse::default().with_error_code(error.code())
    }
}
