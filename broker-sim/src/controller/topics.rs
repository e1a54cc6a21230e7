//! Creating, growing, configuring and deleting topics.

use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::{Change, Controller, OFFSETS_TOPIC, PartitionId, PartitionState, TRANSACTIONS_TOPIC};
use crate::config::{self, ConfigResource, Overrides, Settings};
use crate::error::ApiError;
use crate::limits::{MAX_PARTITIONS, MAX_TOPIC_NAME_BYTES};
use crate::random::seeded_id;

#[derive(Debug, Clone)]
pub(crate) struct NewTopic {
    pub name: String,
    pub layout: Layout,
    pub configs: Overrides,
}

#[derive(Debug, Clone)]
pub(crate) enum Layout {
    /// The controller chooses the brokers. `None` takes the default.
    Counted { partitions: Option<i32>, replicas: Option<i32> },
    /// The replicas of each partition.
    Assigned(Vec<Vec<i32>>),
}

/// What a topic was created with, or would have been.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Created {
    pub id: Uuid,
    pub partitions: usize,
    pub replicas: usize,
}

impl NewTopic {
    /// The layout and settings of an auto-created topic, which may be an internal one.
    pub fn automatic(name: &str, settings: &Settings) -> Self {
        let mut configs = Overrides::new();
        let (partitions, replicas) = if name == OFFSETS_TOPIC {
            configs.insert("cleanup.policy".into(), "compact".into());
            configs.insert("compression.type".into(), "producer".into());
            configs.insert("segment.bytes".into(), settings.text("offsets.topic.segment.bytes").into());
            ("offsets.topic.num.partitions", "offsets.topic.replication.factor")
        } else if name == TRANSACTIONS_TOPIC {
            configs.insert("cleanup.policy".into(), "compact".into());
            configs.insert("compression.type".into(), "uncompressed".into());
            configs
                .insert("min.insync.replicas".into(), settings.text("transaction.state.log.min.isr").into());
            configs
                .insert("segment.bytes".into(), settings.text("transaction.state.log.segment.bytes").into());
            configs.insert("unclean.leader.election.enable".into(), "false".into());
            ("transaction.state.log.num.partitions", "transaction.state.log.replication.factor")
        } else {
            ("num.partitions", "default.replication.factor")
        };
        let count = |setting| Some(settings.long(setting) as i32);
        let layout = Layout::Counted { partitions: count(partitions), replicas: count(replicas) };
        NewTopic { name: name.to_owned(), layout, configs }
    }
}

impl Controller {
    pub fn create_topic(&mut self, topic: NewTopic, validate_only: bool) -> Result<Created, ApiError> {
        let NewTopic { name, layout, configs } = topic;
        self.check_name_is_free(&name)?;
        config::check_overrides(&ConfigResource::Topic(name.clone()), &configs, &self.settings)?;
        let assignments = match layout {
            Layout::Assigned(assignments) => {
                self.check_assignments(&assignments, assignments.first().map_or(0, Vec::len))?;
                assignments
            }
            Layout::Counted { partitions, replicas } => {
                let count = |given: Option<i32>, default, error, what| {
                    let count = given.map_or_else(|| self.settings.long(default), i64::from);
                    let too_few =
                        || ApiError::new(error, format!("The {what} must be at least 1, not {count}."));
                    usize::try_from(count).ok().filter(|&count| count > 0).ok_or_else(too_few)
                };
                let error = ResponseError::InvalidReplicationFactor;
                let replicas = count(replicas, "default.replication.factor", error, "replication factor")?;
                let error = ResponseError::InvalidPartitions;
                let partitions = count(partitions, "num.partitions", error, "number of partitions")?;
                self.check_room_for(partitions)?;
                self.place(partitions, replicas)?
            }
        };
        let id = seeded_id(&mut self.rng);
        let created = Created { id, partitions: assignments.len(), replicas: assignments[0].len() };
        if !validate_only {
            self.record(Change::TopicCreated { name: name.clone(), id });
            self.record(Change::Configs { resource: ConfigResource::Topic(name), values: configs });
            self.add_partitions(id, 0, assignments);
        }
        Ok(created)
    }

    /// Grows a topic to `total` partitions.
    pub fn create_partitions(
        &mut self,
        name: &str,
        total: i32,
        assignments: Option<Vec<Vec<i32>>>,
        validate_only: bool,
    ) -> Result<(), ApiError> {
        let topic = self.topic(name)?;
        let (id, existing) = (topic.id, topic.partitions.len());
        let replicas = topic.partitions[0].replicas.len() - topic.partitions[0].removing.len();
        let added = usize::try_from(total).unwrap_or(0).saturating_sub(existing);
        if added == 0 {
            let message = format!("The topic has {existing} partition(s), so {total} would not be more.");
            return Err(ApiError::new(ResponseError::InvalidPartitions, message));
        }
        self.check_room_for(added)?;
        let assignments = match assignments {
            Some(given) if given.len() != added => {
                let message = format!("{added} partition(s) are added, but {} assigned.", given.len());
                return Err(ApiError::new(ResponseError::InvalidReplicaAssignment, message));
            }
            Some(given) => self.check_assignments(&given, replicas).map(|()| given)?,
            None => self.place(added, replicas)?,
        };
        if !validate_only {
            self.add_partitions(id, existing as i32, assignments);
        }
        Ok(())
    }

    pub fn delete_topic(&mut self, id: Uuid) -> Result<(), ApiError> {
        self.metadata.topic_by_id(id).ok_or_else(ApiError::unknown_topic_id)?;
        self.record(Change::TopicDeleted { id });
        Ok(())
    }

    /// Replaces every run-time setting of a topic, a broker or the cluster.
    pub fn set_configs(
        &mut self,
        resource: ConfigResource,
        values: Overrides,
        validate_only: bool,
    ) -> Result<(), ApiError> {
        if let ConfigResource::Topic(name) = &resource {
            self.topic(name)?;
        }
        config::check_overrides(&resource, &values, &self.settings)?;
        if !validate_only {
            if resource == ConfigResource::Cluster {
                self.settings = self.settings.with_dynamic(Some(&values), None);
            }
            let before = self.metadata.configs(&resource).cloned().unwrap_or_default();
            let changes = |name| before.get(name) != values.get(name);
            let (new_minimum, new_elections) =
                (changes("min.insync.replicas"), changes("unclean.leader.election.enable"));
            self.record(Change::Configs { resource, values });
            if new_minimum {
                // With a lower `min.insync.replicas`, records can be committed that the eligible replicas
                // lack.
                self.remove_eligible(|_| true);
            }
            if new_elections {
                self.elect_where_leaderless();
            }
        }
        Ok(())
    }

    fn add_partitions(&mut self, topic: Uuid, first: i32, assignments: Vec<Vec<i32>>) {
        for (index, replicas) in (first..).zip(assignments) {
            let isr: Vec<_> = replicas.iter().copied().filter(|&id| self.metadata.is_alive(id)).collect();
            let state = PartitionState {
                leader: isr.first().copied(),
                replicas,
                isr,
                eligible: Vec::new(),
                leader_epoch: 0,
                partition_epoch: 0,
                adding: Vec::new(),
                removing: Vec::new(),
            };
            self.record(Change::Partition { id: PartitionId { topic, index }, state });
        }
    }

    fn check_name_is_free(&self, name: &str) -> Result<(), ApiError> {
        check_topic_name(name)?;
        if self.metadata.topic(name).is_some() {
            let message = format!("Topic '{name}' already exists.");
            return Err(ApiError::new(ResponseError::TopicAlreadyExists, message));
        }
        match self.metadata.colliding_topic(name) {
            Some(other) => {
                let message =
                    format!("Topic '{name}' collides with '{other}': '.' and '_' count as the same.");
                Err(ApiError::new(ResponseError::InvalidTopicException, message))
            }
            None => Ok(()),
        }
    }

    fn check_room_for(&self, partitions: usize) -> Result<(), ApiError> {
        let existing = self.metadata.partition_count;
        if existing + partitions > MAX_PARTITIONS {
            let message = format!(
                "The cluster holds at most {MAX_PARTITIONS} partitions. It has {existing}, so {partitions} more do not fit."
            );
            return Err(ApiError::new(ResponseError::PolicyViolation, message));
        }
        Ok(())
    }

    fn check_assignments(&self, assignments: &[Vec<i32>], size: usize) -> Result<(), ApiError> {
        let refuse = |message: String| Err(ApiError::new(ResponseError::InvalidReplicaAssignment, message));
        self.check_room_for(assignments.len())?;
        for replicas in assignments {
            self.check_replicas(replicas)?;
            if replicas.len() != size {
                return refuse(format!("Every partition needs {size} replica(s), but one has {replicas:?}."));
            }
            if !replicas.iter().any(|&replica| self.metadata.is_alive(replica)) {
                return refuse(format!("None of the brokers {replicas:?} is alive."));
            }
        }
        if assignments.is_empty() { refuse("No partition is assigned.".to_owned()) } else { Ok(()) }
    }
}

/// Applies Kafka's rules for topic names. They also ensure that a partition's folder cannot escape its log
/// folder.
pub(crate) fn check_topic_name(name: &str) -> Result<(), ApiError> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let problem = match name {
        "" => "is empty".to_owned(),
        "." | ".." => "cannot be '.' or '..'".to_owned(),
        _ if name.len() > MAX_TOPIC_NAME_BYTES => format!("is longer than {MAX_TOPIC_NAME_BYTES} characters"),
        _ if !name.bytes().all(is_allowed) => {
            format!("{name:?} has a character other than ASCII letters, digits, '.', '_' and '-'")
        }
        _ => return Ok(()),
    };
    Err(ApiError::new(ResponseError::InvalidTopicException, format!("The topic name {problem}.")))
}
