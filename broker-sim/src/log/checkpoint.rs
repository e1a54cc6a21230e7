//! The small file that says how much of a log is replicated, flushed and compacted.

use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::error::{LogError, Result};
use super::{checked_json, file, names};

/// A checkpoint is overwritten in place. Its text fits one disk sector, so that a crash leaves the old or the new.
/// Spaces fill the rest of a block, since writing a part of one can mean waiting for the disk to read it.
const CHECKPOINT_BYTES: usize = 4096;

/// What is known of a log that its batches do not say.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub topic_id: Uuid,
    pub start_offset: i64,
    pub high_watermark: i64,
    /// The batches below this have reached the disk, so no crash can explain a flaw in them.
    pub synced_below: i64,
    /// The segments below this have reached the disk, so recovery need not read those whose indexes fit them.
    pub sealed_below: i64,
    /// The segments that start below this may leave offsets out.
    pub gaps_below: i64,
    /// No key occurs twice below this.
    pub compacted_below: i64,
    /// When the first of the tombstones that compaction has seen may go.
    pub tombstones_due: Option<i64>,
}

impl Checkpoint {
    /// For a log that has no records, and starts at `offset`.
    pub fn empty_at(offset: i64, topic_id: Uuid) -> Self {
        Checkpoint {
            topic_id,
            start_offset: offset,
            high_watermark: offset,
            synced_below: offset,
            sealed_below: offset,
            gaps_below: 0,
            compacted_below: offset,
            tombstones_due: None,
        }
    }

    pub fn load(folder: &Path) -> Result<Option<Self>> {
        checked_json::load(&folder.join(names::CHECKPOINT))
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        let (path, mut text) = (folder.join(names::CHECKPOINT), checked_json::encode(self).into_bytes());
        text.resize(CHECKPOINT_BYTES, b' ');
        file::open(&path, true)?.write_all(&text).map_err(LogError::at(&path))
    }

    /// Takes back all that it says of `offset` and later ones.
    pub fn cut_at(&mut self, offset: i64) {
        let Checkpoint { start_offset, high_watermark, synced_below, sealed_below, compacted_below, .. } =
            self;
        for mark in [start_offset, high_watermark, synced_below, sealed_below, compacted_below] {
            *mark = offset.min(*mark);
        }
    }
}
