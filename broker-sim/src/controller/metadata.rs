//! What the controller knows, and the changes that build it up.
//!
//! [`Change`] and the types in it are stored in the data folder. A field that is added needs a default.

use std::collections::BTreeMap;
use std::sync::Arc;

use rpds::RedBlackTreeMapSync as SharedMap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::acl::{Acl, Acls};
use crate::config::{ConfigResource, Endpoint, Overrides, Settings};
use crate::replica::PartitionState;
use crate::security::{Credential, ScramMechanism};

/// The topic that holds groups and their offsets.
pub(crate) const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// The topic that holds transaction state. Clients may not write to it, nor to the offsets topic.
pub(crate) const TRANSACTIONS_TOPIC: &str = "__transaction_state";

pub(crate) fn is_internal(topic: &str) -> bool {
    [OFFSETS_TOPIC, TRANSACTIONS_TOPIC].contains(&topic)
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Registration {
    /// Goes up each time that the broker starts.
    pub epoch: i64,
    /// Only a live broker may lead or join an ISR.
    pub alive: bool,
    pub rack: Option<String>,
    /// Advertised addresses, by listener name.
    pub endpoints: BTreeMap<String, Endpoint>,
}

impl Registration {
    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.get(listener)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Topic {
    pub name: String,
    pub id: Uuid,
    pub partitions: Vec<PartitionState>,
    pub configs: Overrides,
}

impl Topic {
    pub fn is_internal(&self) -> bool {
        is_internal(&self.name)
    }

    /// The topic's `min.insync.replicas`. As in Kafka, a single broker's own setting is ignored, because the
    /// controller and the leader must agree.
    pub fn min_isr(&self, cluster: &Settings) -> usize {
        cluster.topic(&self.configs).long("min.insync.replicas") as usize
    }

    pub fn partition(&self, index: i32) -> Option<&PartitionState> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    pub fn indexed(&self) -> impl Iterator<Item = (i32, &PartitionState)> {
        (0..).zip(&self.partitions)
    }
}

/// A partition of one incarnation of a topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct PartitionId {
    pub topic: Uuid,
    pub index: i32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Change {
    Broker {
        id: i32,
        registration: Registration,
    },
    TopicCreated {
        name: String,
        id: Uuid,
    },
    TopicDeleted {
        id: Uuid,
    },
    /// Replaces a partition's state, or adds the topic's next partition.
    Partition {
        id: PartitionId,
        state: PartitionState,
    },
    Configs {
        resource: ConfigResource,
        values: Overrides,
    },
    ProducerIds {
        reserved_below: i64,
    },
    Acl {
        acl: Acl,
        present: bool,
    },
    Credential {
        user: String,
        mechanism: ScramMechanism,
        credential: Option<Credential>,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Metadata {
    pub cluster_id: String,
    pub brokers: BTreeMap<i32, Registration>,
    pub acls: Acls,
    // Each decision makes a new `Metadata`. These persistent maps share their unchanged entries with the
    // previous one.
    topics: SharedMap<Uuid, Arc<Topic>>,
    topic_ids: SharedMap<String, Uuid>,
    /// Topic ids by name, with each `.` in the name replaced by `_`.
    by_collision_name: SharedMap<String, Uuid>,
    credentials: SharedMap<(String, ScramMechanism), Credential>,
    /// The dynamic settings of brokers, of groups and of the cluster.
    other_configs: BTreeMap<ConfigResource, Overrides>,
    pub(super) partition_count: usize,
    pub(super) producer_ids_reserved: i64,
}

impl Metadata {
    pub fn new(cluster_id: String) -> Self {
        Metadata { cluster_id, ..Metadata::default() }
    }

    pub fn live_brokers(&self) -> impl Iterator<Item = (i32, &Registration)> {
        self.brokers.iter().filter(|(_, broker)| broker.alive).map(|(&id, broker)| (id, broker))
    }

    pub fn is_alive(&self, broker: i32) -> bool {
        self.brokers.get(&broker).is_some_and(|broker| broker.alive)
    }

    /// Where the clients of `listener` find a broker. `None` if it is not alive, or has no such listener.
    pub fn address_of(&self, broker: i32, listener: &str) -> Option<&Endpoint> {
        self.brokers.get(&broker).filter(|broker| broker.alive)?.endpoint(listener)
    }

    /// The broker that clients are told to send admin requests to. Any live one would do.
    pub fn controller_id(&self) -> i32 {
        self.live_brokers().next().map_or(-1, |(id, _)| id)
    }

    pub fn topic(&self, name: &str) -> Option<&Topic> {
        self.topic_by_id(*self.topic_ids.get(name)?)
    }

    pub fn topic_by_id(&self, id: Uuid) -> Option<&Topic> {
        self.topics.get(&id).map(Arc::as_ref)
    }

    /// The existing topic that `name` collides with. Kafka forbids two names that differ only in `.` and `_`.
    pub(super) fn colliding_topic(&self, name: &str) -> Option<&str> {
        Some(&self.topic_by_id(*self.by_collision_name.get(&name.replace('.', "_"))?)?.name)
    }

    /// In order of name.
    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.topic_ids.values().filter_map(|&id| self.topic_by_id(id))
    }

    /// 0 if there is no such topic.
    pub fn partitions_in(&self, topic: &str) -> i32 {
        self.topic(topic).map_or(0, |topic| topic.partitions.len() as i32)
    }

    pub fn partition(&self, topic: &str, index: i32) -> Option<&PartitionState> {
        self.topic(topic)?.partition(index)
    }

    pub fn partition_by_id(&self, id: PartitionId) -> Option<&PartitionState> {
        self.topic_by_id(id.topic)?.partition(id.index)
    }

    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &PartitionState)> {
        self.topics().flat_map(|topic| {
            topic.indexed().map(|(index, state)| (PartitionId { topic: topic.id, index }, state))
        })
    }

    /// The settings that were changed at run time, or given when a topic was created.
    pub fn configs(&self, resource: &ConfigResource) -> Option<&Overrides> {
        match resource {
            ConfigResource::Topic(name) => self.topic(name).map(|topic| &topic.configs),
            _ => self.other_configs.get(resource),
        }
    }

    /// The groups that have settings of their own.
    pub fn configured_groups(&self) -> impl Iterator<Item = &str> {
        self.other_configs.keys().filter_map(|resource| match resource {
            ConfigResource::Group(id) => Some(id.as_str()),
            _ => None,
        })
    }

    pub fn credential(&self, user: &str, mechanism: ScramMechanism) -> Option<&Credential> {
        self.credentials.get(&(user.to_owned(), mechanism))
    }

    /// In order of user and mechanism.
    pub fn credentials(&self) -> impl Iterator<Item = (&str, ScramMechanism, &Credential)> {
        self.credentials.iter().map(|((user, mechanism), credential)| (user.as_str(), *mechanism, credential))
    }

    pub(super) fn credential_count(&self) -> usize {
        self.credentials.size()
    }

    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Broker { id, registration } => {
                self.brokers.insert(*id, registration.clone());
            }
            Change::TopicCreated { name, id } => {
                let topic =
                    Topic { name: name.clone(), id: *id, partitions: Vec::new(), configs: Overrides::new() };
                self.topics.insert_mut(*id, Arc::new(topic));
                self.topic_ids.insert_mut(name.clone(), *id);
                self.by_collision_name.insert_mut(name.replace('.', "_"), *id);
            }
            Change::TopicDeleted { id } => {
                if let Some(topic) = self.topics.get(id).cloned() {
                    self.topics.remove_mut(id);
                    self.topic_ids.remove_mut(&topic.name);
                    self.by_collision_name.remove_mut(&topic.name.replace('.', "_"));
                    self.partition_count -= topic.partitions.len();
                }
            }
            Change::Partition { id, state } => {
                let Some(topic) = self.topics.get_mut(&id.topic).map(Arc::make_mut) else { return };
                match topic.partitions.get_mut(id.index as usize) {
                    Some(partition) => partition.clone_from(state),
                    None => {
                        topic.partitions.push(state.clone());
                        self.partition_count += 1;
                    }
                }
            }
            Change::Configs { resource: ConfigResource::Topic(name), values } => {
                if let Some(topic) = self.topic_ids.get(name).and_then(|id| self.topics.get_mut(id)) {
                    Arc::make_mut(topic).configs.clone_from(values);
                }
            }
            Change::Configs { resource, values } if values.is_empty() => {
                self.other_configs.remove(resource);
            }
            Change::Configs { resource, values } => {
                self.other_configs.insert(resource.clone(), values.clone());
            }
            Change::Acl { acl, present } => self.acls.set(acl, *present),
            Change::Credential { user, mechanism, credential } => match credential {
                Some(credential) => {
                    self.credentials.insert_mut((user.clone(), *mechanism), credential.clone())
                }
                None => drop(self.credentials.remove_mut(&(user.clone(), *mechanism))),
            },
            Change::ProducerIds { reserved_below } => self.producer_ids_reserved = *reserved_below,
        }
    }

    /// The fewest changes that rebuild this metadata.
    pub fn snapshot(&self) -> Vec<Change> {
        let mut changes = vec![Change::ProducerIds { reserved_below: self.producer_ids_reserved }];
        for (&id, registration) in &self.brokers {
            changes.push(Change::Broker { id, registration: registration.clone() });
        }
        for (resource, values) in &self.other_configs {
            changes.push(Change::Configs { resource: resource.clone(), values: values.clone() });
        }
        changes.extend(self.acls.iter().map(|acl| Change::Acl { acl: acl.clone(), present: true }));
        for (user, mechanism, credential) in self.credentials() {
            changes.push(Change::Credential {
                user: user.to_owned(),
                mechanism,
                credential: Some(credential.clone()),
            });
        }
        for Topic { name, id, configs, .. } in self.topics() {
            changes.push(Change::TopicCreated { name: name.clone(), id: *id });
            let resource = ConfigResource::Topic(name.clone());
            changes.push(Change::Configs { resource, values: configs.clone() });
        }
        changes.extend(self.partitions().map(|(id, state)| Change::Partition { id, state: state.clone() }));
        changes
    }
}
