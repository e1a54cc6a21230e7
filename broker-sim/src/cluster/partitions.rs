//! Creating and deleting topics, electing leaders and moving replicas.

use kafka_protocol::ResponseError;

use super::{Cluster, find_partition, find_topic};
use crate::controller::{Controller, Election, Layout, NewTopic};
use crate::error::Result;

impl Cluster {
    /// Creates a topic. It has its leaders when this returns. As in Kafka, a count of -1 is the cluster's default.
    pub fn create_topic(&self, name: &str, partitions: i32, replicas: i32) -> Result<()> {
        self.create_topic_with(name, partitions, replicas, std::iter::empty::<(&str, &str)>())
    }

    /// Like [`create_topic`](Cluster::create_topic), with topic settings by Kafka's names, such as
    /// `retention.ms`.
    pub fn create_topic_with(
        &self,
        name: &str,
        partitions: i32,
        replicas: i32,
        settings: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<()> {
        let topic = new_topic(name.to_owned(), partitions, replicas, settings);
        Ok(self.shared.control(|controller| controller.create_topic(topic, false).map(drop))??)
    }

    /// Deletes a topic and its files. A broker that is down deletes its own when it restarts.
    pub fn delete_topic(&self, name: &str) -> Result<()> {
        let id = find_topic(&self.metadata(), name)?.id;
        Ok(self.shared.control(|controller| controller.delete_topic(id))??)
    }

    /// Makes `broker` the partition's leader, if it is not already. It must be alive and in sync.
    pub fn move_leader(&self, topic: &str, partition: i32, broker: i32) -> Result<()> {
        self.running(broker)?;
        self.elect(topic, partition, Election::Broker(broker))
    }

    /// Gives each partition back to its first replica, where that one is in sync.
    pub fn elect_preferred_leaders(&self) -> Result<()> {
        self.shared.control(Controller::elect_preferred_leaders)
    }

    /// Gives a partition that has no leader to its first live replica, in sync or not. The records which that
    /// replica lacks are lost.
    pub fn elect_unclean_leader(&self, topic: &str, partition: i32) -> Result<()> {
        self.elect(topic, partition, Election::Unclean)
    }

    /// Starts to move a partition to `replicas`. The old replicas go once the new ones are in sync, and then
    /// [`PartitionInfo::replicas`](super::PartitionInfo::replicas) is the new list.
    pub fn reassign(&self, topic: &str, partition: i32, replicas: &[i32]) -> Result<()> {
        find_partition(&self.metadata(), topic, partition)?;
        Ok(self.shared.control(|controller| controller.reassign(topic, partition, replicas, true))??)
    }

    fn elect(&self, topic: &str, partition: i32, election: Election) -> Result<()> {
        find_partition(&self.metadata(), topic, partition)?;
        match self.shared.control(|controller| controller.elect(topic, partition, election))? {
            Err(api_error) if api_error.error != ResponseError::ElectionNotNeeded => Err(api_error.into()),
            _ => Ok(()),
        }
    }
}

pub(super) fn new_topic(
    name: String,
    partitions: i32,
    replicas: i32,
    settings: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
) -> NewTopic {
    let configs = settings.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
    let [partitions, replicas] = [partitions, replicas].map(|count| (count != -1).then_some(count));
    NewTopic { name, layout: Layout::Counted { partitions, replicas }, configs }
}
