//! The small file that says how much of a log is replicated, flushed and compacted.

use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::error::{LogError, LogResult};
use super::{checked_json, file, names};

/// A checkpoint is overwritten in place. Its text fits in one disk sector, so a crash leaves either the old
/// or the new version. It is padded with spaces to a full block, because a partial write can make the kernel
/// read the block first.
const CHECKPOINT_BYTES: usize = 4096;

/// The state of a log that cannot be rebuilt from its batches.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub topic_id: Uuid,
    pub start_offset: i64,
    pub high_watermark: i64,
    /// The batches below this offset are synced to disk, so corruption in them cannot be the result of a
    /// crash.
    pub synced_below: i64,
    /// The segments below this offset are synced to disk, so recovery need not scan those whose indexes are
    /// consistent.
    pub sealed_below: i64,
    /// The segments that start below this offset may have gaps in their offsets.
    pub gaps_below: i64,
    /// No key occurs twice below this.
    pub compacted_below: i64,
    /// The earliest delete horizon of the tombstones that compaction has kept.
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

    pub fn load(folder: &Path) -> LogResult<Option<Self>> {
        checked_json::load(&folder.join(names::CHECKPOINT))
    }

    pub fn save(&self, folder: &Path) -> LogResult<()> {
        let (path, mut text) = (folder.join(names::CHECKPOINT), checked_json::encode(self).into_bytes());
        text.resize(CHECKPOINT_BYTES, b' ');
        file::open(&path, true)?.write_all(&text).map_err(LogError::at(&path))
    }

    /// Lowers the checkpoint's offsets to at most `offset`, after a truncation.
    pub fn cut_at(&mut self, offset: i64) {
        let Checkpoint { start_offset, high_watermark, synced_below, sealed_below, compacted_below, .. } =
            self;
        for mark in [start_offset, high_watermark, synced_below, sealed_below, compacted_below] {
            *mark = offset.min(*mark);
        }
    }
}
