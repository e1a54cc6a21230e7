//! The controller's metadata, as a coordinator sees it.

use uuid::Uuid;

use crate::config::{ConfigResource, Overrides};
use crate::controller::{Metadata, Topic};
use crate::shard::{Catalog, TopicMetadata};

impl Catalog for Metadata {
    fn topic_metadata(&self, name: &str) -> Option<TopicMetadata> {
        self.topic(name).map(topic_metadata)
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

/// Whether a topic was created, deleted or given more partitions. Most metadata changes affect only leaders
/// and ISRs, which coordinators ignore.
pub(super) fn topics_differ(before: &Metadata, after: &Metadata) -> bool {
    before.topics().map(topic_metadata).ne(after.topics().map(topic_metadata))
}

fn topic_metadata(topic: &Topic) -> TopicMetadata {
    TopicMetadata { id: topic.id, partitions: topic.partitions.len() as i32 }
}
