//! The scripts, and the table that makes a test of each.

mod acls;
mod classic_groups;
mod cluster;
mod commits;
mod configs;
mod consumer_groups;
mod denials;
mod failover;
mod fetch;
mod group_admin;
mod log_offsets;
mod metadata;
mod produce;
mod replicas;
mod sasl;
mod topics;
mod transactional_log;
mod txn_coordinator;

use kafka_protocol::messages::ApiKey;

use crate::Script;

macro_rules! scripts {
    ($($api:ident $module:ident::$name:ident $(kills_brokers: $kills:literal)?,)*) => {
        pub const ALL: &[Script] = &[$(Script {
            name: stringify!($name),
            api: ApiKey::$api,
            play: $module::$name,
            kills_brokers: $($kills ||)? false,
        },)*];

        $(#[test]
        fn $name() {
            ALL.iter().find(|script| script.name == stringify!($name)).expect("listed above").compare();
        })*
    };
}

scripts! {
    Produce produce::produce,
    Produce produce::produce_bad_batches,
    Produce produce::produce_idempotently,
    Produce transactional_log::produce_in_transactions,
    Fetch fetch::fetch,
    Fetch fetch::fetch_stored_batches,
    Fetch fetch::fetch_sessions,
    Fetch fetch::fetch_from_a_rack,
    Fetch transactional_log::fetch_transactions,
    ListOffsets log_offsets::list_offsets,
    ListOffsets transactional_log::list_stable_offsets,
    Metadata metadata::metadata,
    Metadata failover::broker_failure kills_brokers: true,
    OffsetCommit commits::offset_commit,
    OffsetFetch commits::offset_fetch,
    FindCoordinator group_admin::find_coordinator,
    JoinGroup classic_groups::join_group,
    Heartbeat classic_groups::heartbeat,
    LeaveGroup classic_groups::leave_group,
    SyncGroup classic_groups::sync_group,
    DescribeGroups group_admin::describe_groups,
    ListGroups group_admin::list_groups,
    ApiVersions cluster::api_versions,
    CreateTopics topics::create_topics,
    DeleteTopics topics::delete_topics,
    DeleteRecords log_offsets::delete_records,
    InitProducerId produce::init_producer_id,
    InitProducerId txn_coordinator::init_transactional_producer,
    AddPartitionsToTxn txn_coordinator::add_partitions_to_txn,
    AddOffsetsToTxn txn_coordinator::add_offsets_to_txn,
    EndTxn txn_coordinator::end_txn,
    TxnOffsetCommit txn_coordinator::txn_offset_commit,
    WriteTxnMarkers transactional_log::write_txn_markers,
    DescribeProducers transactional_log::describe_producers,
    DescribeTransactions txn_coordinator::describe_transactions,
    ListTransactions txn_coordinator::list_transactions,
    OffsetForLeaderEpoch log_offsets::offset_for_leader_epoch,
    DescribeConfigs configs::describe_configs,
    AlterConfigs configs::alter_configs,
    DescribeLogDirs cluster::describe_log_dirs,
    CreatePartitions topics::create_partitions,
    DeleteGroups group_admin::delete_groups,
    ElectLeaders replicas::elect_leaders,
    IncrementalAlterConfigs configs::incremental_alter_configs,
    AlterPartitionReassignments replicas::alter_partition_reassignments,
    ListPartitionReassignments replicas::list_partition_reassignments,
    OffsetDelete commits::offset_delete,
    DescribeCluster cluster::describe_cluster,
    ConsumerGroupHeartbeat consumer_groups::consumer_group_heartbeat,
    ConsumerGroupDescribe consumer_groups::consumer_group_describe,
    ListConfigResources configs::list_config_resources,
    DescribeTopicPartitions metadata::describe_topic_partitions,

    SaslHandshake sasl::sasl_handshake,
    SaslAuthenticate sasl::sasl_authenticate,
    DescribeAcls acls::describe_acls,
    CreateAcls acls::create_acls,
    DeleteAcls acls::delete_acls,
    DescribeUserScramCredentials acls::describe_user_scram_credentials,
    AlterUserScramCredentials acls::alter_user_scram_credentials,
    CreateAcls denials::denials_on_topics,
    CreateAcls denials::denials_on_groups,
    CreateAcls denials::denials_on_transactions,
    CreateAcls denials::denials_on_the_cluster,
}
