//! DescribeLogDirs: the broker's log folders, with the size of each replica in them.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};

use super::{Handler, RequestContext, text};
use crate::acl::{Operation, Resource};

impl Handler for DescribeLogDirsRequest {
    async fn handle(self, cx: &RequestContext) -> DescribeLogDirsResponse {
        if let Err(error) = cx.require(Operation::Describe, Resource::Cluster) {
            return self.refuse(cx.version, error);
        }
        let wanted: Option<HashSet<(&str, i32)>> = self.topics.as_ref().map(|topics| {
            topics
                .iter()
                .flat_map(|topic| topic.partitions.iter().map(|&index| (topic.topic.as_str(), index)))
                .collect()
        });
        let mut replicas = cx.broker.partitions();
        replicas.retain(|replica| {
            wanted.as_ref().is_none_or(|wanted| wanted.contains(&(&replica.topic, replica.id.index)))
        });
        replicas.sort_by_key(|replica| replica.id.index);

        let results = cx.broker.log_dirs().iter().map(|folder| {
            let mut topics: BTreeMap<&str, Vec<_>> = BTreeMap::new();
            for replica in replicas.iter().filter(|replica| replica.log_dir == *folder) {
                let entry = DescribeLogDirsPartition::default().with_partition_index(replica.id.index);
                topics
                    .entry(&replica.topic)
                    .or_default()
                    .push(entry.with_partition_size(replica.size_bytes() as i64));
            }
            let topics = topics.into_iter().map(|(name, partitions)| {
                DescribeLogDirsTopic::default().with_name(text(name)).with_partitions(partitions)
            });
            describe_folder(folder).with_topics(topics.collect())
        });
        DescribeLogDirsResponse::default().with_results(results.collect())
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> DescribeLogDirsResponse {
        DescribeLogDirsResponse::default().with_error_code(error.code())
    }
}

fn describe_folder(folder: &Path) -> DescribeLogDirsResult {
    let absolute = std::path::absolute(folder).unwrap_or_else(|_| folder.to_owned());
    let result = DescribeLogDirsResult::default().with_log_dir(text(&absolute.to_string_lossy()));
    match rustix::fs::statvfs(folder) {
        Ok(disk) => {
            let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize).try_into().unwrap_or(i64::MAX);
            result.with_total_bytes(bytes(disk.f_blocks)).with_usable_bytes(bytes(disk.f_bavail))
        }
        Err(_) => result.with_error_code(ResponseError::KafkaStorageError.code()),
    }
}
