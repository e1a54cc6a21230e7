//! One file for each Kafka API, and the table that feeds dispatch, ApiVersions and the docs.

mod acl_support;
mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod admin_support;
mod alter_configs;
mod alter_partition_reassignments;
mod alter_user_scram_credentials;
mod api_versions;
mod config_support;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod context;
mod create_acls;
mod create_partitions;
mod create_topics;
mod delete_acls;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_acls;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod describe_producers;
mod describe_topic_partitions;
mod describe_transactions;
mod describe_user_scram_credentials;
mod elect_leaders;
mod end_txn;
mod fetch;
mod find_coordinator;
mod group_support;
mod heartbeat;
mod incremental_alter_configs;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_config_resources;
mod list_groups;
mod list_offsets;
mod list_partition_reassignments;
mod list_transactions;
mod login;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod partition_support;
mod produce;
mod reply;
mod request;
mod sasl_authenticate;
mod sasl_handshake;
mod sync_group;
mod txn_offset_commit;
mod txn_support;
mod write_txn_markers;

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{self, ApiKey};
use kafka_protocol::protocol;

pub(crate) use context::RequestContext;
pub(crate) use login::{Login, SaslDecision};
use reply::{Batches, Reply};
pub(crate) use reply::{Outcome, Piece};
use request::BoundedBuf;
pub(crate) use request::{InvalidRequestFrame, Request, parse};

pub(crate) use crate::strings::text;

/// An API that answers each request with one response. The handler's future is dropped if the client
/// disconnects.
trait Handler: protocol::Request + Send {
    fn handle(self, cx: &RequestContext) -> impl Future<Output = Self::Response> + Send;

    /// The reply that fails the whole request with `error`.
    fn refuse(&self, version: i16, error: ResponseError) -> Self::Response;
}

/// The interface that dispatch calls. Only an API that can send no response (Produce) or that attaches
/// batches (Fetch) implements it directly. The others implement [`Handler`].
trait Api {
    fn serve(self, cx: &RequestContext) -> impl Future<Output = Outcome> + Send;

    fn fail(&self, version: i16, error: ResponseError) -> Outcome;
}

impl<T: Handler> Api for T {
    async fn serve(self, cx: &RequestContext) -> Outcome {
        Outcome::reply(&self.handle(cx).await, cx.version)
    }

    fn fail(&self, version: i16, error: ResponseError) -> Outcome {
        Outcome::reply(&self.refuse(version, error), version)
    }
}

macro_rules! served {
    ($($key:ident $request:ident $versions:expr,)*) => {
        /// Each API with the versions that are served.
        pub(crate) fn served() -> impl Iterator<Item = (ApiKey, RangeInclusive<i16>)> {
            [$((ApiKey::$key, $versions),)*].into_iter()
        }

        /// A request without its header.
        pub(crate) enum RequestBody {
            $($key(messages::$request),)*
            /// An ApiVersions request of an unsupported version. Unlike other unsupported requests, it gets a
            /// response.
            NewerApiVersions,
        }

        impl RequestBody {
            /// `None` if the API or the version is not served.
            fn decode(key: ApiKey, version: i16, fields: &mut BoundedBuf) -> Option<Result<RequestBody, InvalidRequestFrame>> {
                match key {
                    $(ApiKey::$key if ($versions).contains(&version) => {
                        Some(fields.decode(version).map(RequestBody::$key))
                    })*
                    ApiKey::ApiVersions => Some(Ok(RequestBody::NewerApiVersions)),
                    _ => None,
                }
            }

            pub async fn serve(self, cx: &RequestContext) -> Outcome {
                match self {
                    $(RequestBody::$key(request) => request.serve(cx).await,)*
                    RequestBody::NewerApiVersions => api_versions::too_new(),
                }
            }

            /// Answers with `error`, and does nothing that the request asks for.
            pub fn fail(&self, version: i16, error: ResponseError) -> Outcome {
                match self {
                    $(RequestBody::$key(request) => request.fail(version, error),)*
                    RequestBody::NewerApiVersions => api_versions::too_new(),
                }
            }
        }
    };
}

// In order of key.
served! {
    Produce ProduceRequest 3..=13,
    Fetch FetchRequest 4..=18,
    ListOffsets ListOffsetsRequest 1..=11,
    Metadata MetadataRequest 0..=13,
    OffsetCommit OffsetCommitRequest 2..=10,
    OffsetFetch OffsetFetchRequest 1..=10,
    FindCoordinator FindCoordinatorRequest 0..=6,
    JoinGroup JoinGroupRequest 0..=9,
    Heartbeat HeartbeatRequest 0..=4,
    LeaveGroup LeaveGroupRequest 0..=5,
    SyncGroup SyncGroupRequest 0..=5,
    DescribeGroups DescribeGroupsRequest 0..=6,
    ListGroups ListGroupsRequest 0..=5,
    SaslHandshake SaslHandshakeRequest 0..=1,
    ApiVersions ApiVersionsRequest 0..=4,
    CreateTopics CreateTopicsRequest 2..=7,
    DeleteTopics DeleteTopicsRequest 1..=6,
    DeleteRecords DeleteRecordsRequest 0..=2,
    InitProducerId InitProducerIdRequest 0..=5,
    OffsetForLeaderEpoch OffsetForLeaderEpochRequest 2..=4,
    AddPartitionsToTxn AddPartitionsToTxnRequest 0..=5,
    AddOffsetsToTxn AddOffsetsToTxnRequest 0..=4,
    EndTxn EndTxnRequest 0..=4,
    WriteTxnMarkers WriteTxnMarkersRequest 1..=2,
    TxnOffsetCommit TxnOffsetCommitRequest 0..=4,
    DescribeAcls DescribeAclsRequest 1..=3,
    CreateAcls CreateAclsRequest 1..=3,
    DeleteAcls DeleteAclsRequest 1..=3,
    DescribeConfigs DescribeConfigsRequest 1..=4,
    AlterConfigs AlterConfigsRequest 0..=2,
    DescribeLogDirs DescribeLogDirsRequest 1..=5,
    SaslAuthenticate SaslAuthenticateRequest 0..=2,
    CreatePartitions CreatePartitionsRequest 0..=3,
    DeleteGroups DeleteGroupsRequest 0..=2,
    ElectLeaders ElectLeadersRequest 0..=2,
    IncrementalAlterConfigs IncrementalAlterConfigsRequest 0..=1,
    AlterPartitionReassignments AlterPartitionReassignmentsRequest 0..=1,
    ListPartitionReassignments ListPartitionReassignmentsRequest 0..=0,
    OffsetDelete OffsetDeleteRequest 0..=0,
    DescribeUserScramCredentials DescribeUserScramCredentialsRequest 0..=0,
    AlterUserScramCredentials AlterUserScramCredentialsRequest 0..=0,
    DescribeCluster DescribeClusterRequest 0..=2,
    DescribeProducers DescribeProducersRequest 0..=0,
    DescribeTransactions DescribeTransactionsRequest 0..=0,
    ListTransactions ListTransactionsRequest 0..=2,
    ConsumerGroupHeartbeat ConsumerGroupHeartbeatRequest 0..=1,
    ConsumerGroupDescribe ConsumerGroupDescribeRequest 0..=1,
    ListConfigResources ListConfigResourcesRequest 0..=1,
    DescribeTopicPartitions DescribeTopicPartitionsRequest 0..=0,
}
