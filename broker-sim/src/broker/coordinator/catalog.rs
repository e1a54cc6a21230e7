//! The controller's metadata, as a coordinator sees it.

use uuid::Uuid;

use crate::config::{ConfigResource, Overrides};
use crate::controller::{Metadata, Topic};
use crate::shard::{Catalog, TopicShape};

impl Catalog for Metadata {
    fn shape(&self, name: &str) -> Option<TopicShape> {
        self.topic(name).map(shape)
    }

    fn name_of(&self, id: Uuid) -> Option<&str> {
        self.topic_by_id(id).map(|topic| topic.name.as_str())
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.topics().map(|topic| topic.name.as_str()))
    }

    fn overrides(&self, resource: &ConfigResource) -> Option<&Overrides> {
        self.configs(resource)
    }
}

/// Most changes move only leaders and in-sync replicas, which no coordinator cares about.
pub(super) fn topics_differ(before: &Metadata, after: &Metadata) -> bool {
    before.topics().map(shape).ne(after.topics().map(shape))
}

fn shape(topic: &Topic) -> TopicShape {
    TopicShape { id: topic.id, partitions: topic.partitions.len() as i32 }
}
