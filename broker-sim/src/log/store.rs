//! A broker's log folders, and which partitions lie in each.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kafka_protocol::ResponseError::KafkaStorageError;
use parking_lot::Mutex;
use uuid::Uuid;

use super::trash::Trash;
use super::{Folder, Log, LogConfig, LogError, file, names};
use crate::error::{Error, Result};
use crate::faults::Faults;

pub(crate) struct StoreOptions {
    pub broker: i32,
    pub cluster_id: Uuid,
    /// `log.dirs`.
    pub folders: Vec<PathBuf>,
    /// False if the folders will not outlive the process, so that a flush need not wait for the disk.
    pub durable: bool,
    pub faults: Arc<Faults>,
}

/// What the logs of one broker share.
pub(super) struct Disk {
    pub broker: i32,
    pub durable: bool,
    pub trash: Trash,
    faults: Arc<Faults>,
}

impl Disk {
    pub fn check_space(&self) -> Result<(), LogError> {
        let is_full = self.faults.of(self.broker).disk_full;
        if is_full { Err(LogError::refused(KafkaStorageError, "The broker's disk is full.")) } else { Ok(()) }
    }

    pub fn sync(&self, path: &Path) -> Result<(), LogError> {
        if self.durable { file::sync(path) } else { Ok(()) }
    }
}

pub(crate) struct LogStore {
    disk: Arc<Disk>,
    paths: Vec<PathBuf>,
    contents: Mutex<Contents>,
}

struct Contents {
    /// The locked folders. Empty once the store is released.
    claims: Vec<Folder>,
    /// For each partition, the index in `paths` of its log folder.
    folder_indexes: BTreeMap<(String, i32), usize>,
    /// How many partitions each folder has.
    counts: Vec<usize>,
}

impl LogStore {
    pub fn open(options: StoreOptions) -> Result<LogStore> {
        let StoreOptions { broker, cluster_id, folders: paths, durable, faults } = options;
        let mut contents =
            Contents { claims: Vec::new(), folder_indexes: BTreeMap::new(), counts: vec![0; paths.len()] };
        let trash = Trash::default();
        for (folder_index, path) in paths.iter().enumerate() {
            let claim = Folder::claim_log(path, broker, cluster_id)?;
            if durable {
                claim.sync()?;
            }
            contents.claims.push(claim);
            for name in file::names_in(path)? {
                trash.resume_deletion(path, &name)?;
                if let Some(partition) = names::parse_partition_folder(&name) {
                    if let Some(other) = contents.folder_indexes.insert(partition, folder_index) {
                        let reason = format!("the same partition is in {}", paths[other].display());
                        return Err(Error::folder(&path.join(name), reason));
                    }
                    contents.counts[folder_index] += 1;
                }
            }
        }
        Ok(LogStore {
            disk: Arc::new(Disk { broker, durable, trash, faults }),
            paths,
            contents: Mutex::new(contents),
        })
    }

    pub fn folders(&self) -> Vec<PathBuf> {
        self.paths.clone()
    }

    /// The partitions that have a folder.
    pub fn stored(&self) -> Vec<(String, i32)> {
        self.contents.lock().folder_indexes.keys().cloned().collect()
    }

    /// Recovers a partition's log, or creates it in the log folder with the fewest partitions. The log of an
    /// earlier topic of the same name is deleted.
    pub fn open_log(
        &self,
        topic: &str,
        index: i32,
        topic_id: Uuid,
        config: LogConfig,
        now: i64,
    ) -> Result<Log> {
        let name = folder_name(topic, index)?;
        let (mut contents, key) = (self.contents.lock(), (topic.to_owned(), index));
        let emptiest = |contents: &Contents| {
            (0..contents.claims.len()).min_by_key(|&folder_index| contents.counts[folder_index])
        };
        emptiest(&contents).ok_or(Error::BrokerDown(self.disk.broker))?;
        if let Some(&folder_index) = contents.folder_indexes.get(&key) {
            let folder = self.paths[folder_index].join(&name);
            match Log::find_checkpoint(&folder)?.filter(|checkpoint| checkpoint.topic_id == topic_id) {
                Some(checkpoint) => {
                    return Ok(Log::recover(folder, checkpoint, config, self.disk.clone(), now)?);
                }
                None => self.discard(&mut contents, topic, index)?,
            }
        }
        let folder_index = emptiest(&contents).unwrap_or_default();
        let log = Log::create(self.paths[folder_index].join(name), topic_id, config, self.disk.clone(), now)?;
        contents.folder_indexes.insert(key, folder_index);
        contents.counts[folder_index] += 1;
        Ok(log)
    }

    /// Deletes a partition's folder, if it has one. Its log must be closed.
    pub fn remove(&self, topic: &str, index: i32) -> Result<()> {
        self.discard(&mut self.contents.lock(), topic, index)
    }

    fn discard(&self, contents: &mut Contents, topic: &str, index: i32) -> Result<()> {
        let key = (topic.to_owned(), index);
        let Some(&folder_index) = contents.folder_indexes.get(&key) else { return Ok(()) };
        self.disk
            .trash
            .discard(&self.paths[folder_index].join(folder_name(topic, index)?), &self.paths[folder_index])?;
        contents.folder_indexes.remove(&key);
        contents.counts[folder_index] -= 1;
        Ok(())
    }

    /// Unlocks the folders. The store makes and deletes nothing from then on.
    pub fn release(&self) {
        let mut contents = self.contents.lock();
        self.disk.trash.stop();
        contents.claims.clear();
        contents.folder_indexes.clear();
    }
}

fn folder_name(topic: &str, index: i32) -> Result<String> {
    let invalid = || Error::Invalid(format!("partition {index} of topic {topic:?} cannot name a folder"));
    names::partition_folder(topic, index).ok_or_else(invalid)
}
