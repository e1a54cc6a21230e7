//! Creating, changing and deleting topics. Each call returns once every broker knows.

use std::collections::BTreeMap;

use anyhow::ensure;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest,
};

use super::{Client, TIMEOUT_MS, check, metadata_from};
use crate::{text, wait};

const TOPIC_RESOURCE: i8 = 2;

impl Client {
    /// Creates a topic. `replicas` may be -1 for the cluster's default.
    pub fn create_topic(&self, name: &str, partitions: i32, replicas: i16, configs: &[(&str, &str)]) {
        let configs = configs.iter().map(|(key, value)| {
            CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
        });
        let topic = CreatableTopic::default()
            .with_name(text(name))
            .with_num_partitions(partitions)
            .with_replication_factor(replicas)
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
        wait::ok(&format!("{name} to be created"), || {
            check(self.try_any_broker()?.call(7, &request)?.topics[0].error_code)
        });
        self.await_partitions(name, partitions);
    }

    /// Adds partitions to a topic until it has `total`.
    pub fn grow_topic(&self, name: &str, total: i32) {
        let topic =
            CreatePartitionsTopic::default().with_name(text(name)).with_count(total).with_assignments(None);
        let request = CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
        wait::ok(&format!("{name} to grow"), || {
            check(self.try_any_broker()?.call(3, &request)?.results[0].error_code)
        });
        self.await_partitions(name, total);
    }

    /// Deletes a topic.
    pub fn delete_topic(&self, name: &str) {
        let request =
            DeleteTopicsRequest::default().with_topic_names(vec![text(name)]).with_timeout_ms(TIMEOUT_MS);
        wait::ok(&format!("{name} to be deleted"), || {
            check(self.try_any_broker()?.call(5, &request)?.responses[0].error_code)
        });
        self.await_partitions(name, 0);
    }

    /// A topic's settings, defaults included.
    pub fn topic_config(&self, name: &str) -> BTreeMap<String, String> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(text(name))
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let configs = wait::ok(&format!("the settings of {name}"), || {
            let result = self.try_any_broker()?.call(4, &request)?.results.remove(0);
            check(result.error_code).map(|()| result.configs)
        });
        configs
            .iter()
            .filter_map(|config| Some((config.name.to_string(), config.value.as_ref()?.to_string())))
            .collect()
    }

    /// Waits until every broker lists `count` partitions of a topic.
    pub fn await_partitions(&self, name: &str, count: i32) {
        wait::ok(&format!("every broker to list {count} partitions of {name}"), || {
            let metadata = self.metadata(&[])?;
            for broker in &metadata.brokers {
                let id = broker.node_id.0;
                let listed =
                    metadata_from(&mut super::connect(&metadata, id)?, &[name])?.topics[0].partitions.len();
                ensure!(listed as i32 == count, "broker {id} lists {listed}");
            }
            Ok(())
        });
    }
}
