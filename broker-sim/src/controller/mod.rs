//! Decides which brokers hold and lead each partition. It takes the place of ZooKeeper or KRaft.
//!
//! The [`Controller`] has no I/O and no clock. Each call changes its [`Metadata`], and queues the
//! corresponding [`Change`]s. Its owner must write them to the [`Store`] before any broker or client learns
//! of them.

mod brokers;
mod elections;
mod metadata;
mod placement;
mod reassignment;
mod store;
#[cfg(test)]
mod tests;
mod topics;

use std::ops::Range;
use std::sync::Arc;

use kafka_protocol::ResponseError;

pub(crate) use elections::Election;
pub(crate) use metadata::{
    Change, Metadata, OFFSETS_TOPIC, PartitionId, Registration, TRANSACTIONS_TOPIC, Topic, is_internal,
};
pub(crate) use store::Store;
pub(crate) use topics::{Layout, NewTopic, check_topic_name};

use crate::acl::Acl;
use crate::config::{ConfigResource, Settings};
use crate::error::ApiError;
use crate::limits::MAX_CREDENTIALS;
pub(crate) use crate::replica::PartitionState;
use crate::security::{Credential, ScramMechanism};

pub(crate) struct Controller {
    metadata: Arc<Metadata>,
    settings: Settings,
    changes: Vec<Change>,
    rng: fastrand::Rng,
}

impl Controller {
    /// Topic ids are generated from `seed`.
    pub fn new(metadata: Metadata, settings: &Settings, seed: u64) -> Self {
        Controller {
            settings: settings.with_dynamic(metadata.configs(&ConfigResource::Cluster), None),
            metadata: Arc::new(metadata),
            changes: Vec::new(),
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn metadata(&self) -> &Arc<Metadata> {
        &self.metadata
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// What has changed since the last call, in order.
    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    /// Reserves a block of producer ids that have never been used.
    pub fn reserve_producer_ids(&mut self) -> Range<i64> {
        const BLOCK: i64 = 1000;
        let first = self.metadata.producer_ids_reserved;
        self.record(Change::ProducerIds { reserved_below: first + BLOCK });
        first..first + BLOCK
    }

    fn record(&mut self, change: Change) {
        Arc::make_mut(&mut self.metadata).apply(&change);
        self.changes.push(change);
    }

    fn topic(&self, name: &str) -> Result<&Topic, ApiError> {
        self.metadata.topic(name).ok_or_else(|| ApiError::unknown_topic(name))
    }

    fn find(&self, topic: &str, index: i32) -> Result<(PartitionId, PartitionState), ApiError> {
        let found = self.topic(topic)?;
        let state = found.partition(index).ok_or_else(|| {
            let message = format!("Topic {topic:?} has no partition {index}.");
            ApiError::new(ResponseError::UnknownTopicOrPartition, message)
        })?;
        Ok((PartitionId { topic: found.id, index }, state.clone()))
    }

    /// Adding an ACL that already exists changes nothing.
    pub fn add_acl(&mut self, acl: Acl) -> Result<(), ApiError> {
        acl.check()?;
        if !self.metadata.acls.contains(&acl) {
            if self.metadata.acls.count() >= MAX_ACLS {
                let message = format!("The cluster holds at most {MAX_ACLS} ACLs.");
                return Err(ApiError::new(ResponseError::PolicyViolation, message));
            }
            self.record(Change::Acl { acl, present: true });
        }
        Ok(())
    }

    /// Returns whether the ACL existed.
    pub fn remove_acl(&mut self, acl: &Acl) -> bool {
        let was_there = self.metadata.acls.contains(acl);
        if was_there {
            self.record(Change::Acl { acl: acl.clone(), present: false });
        }
        was_there
    }

    /// Adds or replaces a user's credential for one mechanism. `None` removes it.
    pub fn set_credential(
        &mut self,
        user: &str,
        mechanism: ScramMechanism,
        credential: Option<Credential>,
    ) -> Result<(), ApiError> {
        let before = self.metadata.credential(user, mechanism);
        if before == credential.as_ref() {
            return Ok(());
        }
        if before.is_none() && self.metadata.credential_count() >= MAX_CREDENTIALS {
            let message = format!("The cluster holds at most {MAX_CREDENTIALS} SCRAM credentials.");
            return Err(ApiError::new(ResponseError::PolicyViolation, message));
        }
        self.record(Change::Credential { user: user.to_owned(), mechanism, credential });
        Ok(())
    }
}

const MAX_ACLS: usize = 10_000;
