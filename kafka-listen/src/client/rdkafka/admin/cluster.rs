//! The cluster's brokers.

use std::time::Duration;

use serde::Serialize;

use super::{AdminClient, AdminError, Options, items};
use crate::client::rdkafka::ffi::{self as c, rd_kafka_admin_op_t as Operation};
use crate::client::rdkafka::text;

#[derive(Debug, Serialize)]
pub(crate) struct ClusterInfo {
    pub(crate) cluster_id: String,
    /// Those that are up, by id.
    pub(crate) brokers: Vec<Broker>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Broker {
    pub(crate) id: i32,
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) rack: Option<String>,
}

impl Broker {
    /// # Safety
    /// `node` is live.
    pub(super) unsafe fn read(node: *const c::rd_kafka_Node_t) -> Self {
        // SAFETY: the caller vouches for it, and the strings are copied.
        unsafe {
            Self {
                id: c::rd_kafka_Node_id(node),
                host: text(c::rd_kafka_Node_host(node)).into_owned(),
                port: c::rd_kafka_Node_port(node),
                rack: Some(text(c::rd_kafka_Node_rack(node)).into_owned()).filter(|rack| !rack.is_empty()),
            }
        }
    }
}

impl AdminClient {
    pub(crate) fn cluster(&self, timeout: Duration) -> Result<ClusterInfo, AdminError> {
        // SAFETY: the client is live, and everything that is read belongs to `event`.
        unsafe {
            let send =
                |options: Options, queue| c::rd_kafka_DescribeCluster(self.client.ptr(), options, queue);
            let event = self.request(Operation::RD_KAFKA_ADMIN_OP_DESCRIBECLUSTER, None, timeout, send)?;
            let result = c::rd_kafka_event_DescribeCluster_result(event.ptr());
            let nodes = items(|count| c::rd_kafka_DescribeCluster_result_nodes(result, count));
            let mut brokers: Vec<_> = nodes.iter().map(|&node| Broker::read(node)).collect();
            brokers.sort_unstable_by_key(|broker| broker.id);
            let cluster_id = text(c::rd_kafka_DescribeCluster_result_cluster_id(result)).into_owned();
            Ok(ClusterInfo { cluster_id, brokers })
        }
    }
}
