//! A log's leader epochs and producer state. Each segment has a snapshot of them as of its base offset, so
//! that recovery need not read the earlier segments.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::cursor::{Extent, SEEK_WINDOW};
use super::error::{LogError, LogResult};
use super::{AbortedTxn, Epochs, ProducerStates, checked_json, names};
use crate::batch::{Header, Marker};

/// The state that is derived from a log's batches up to some offset.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct LogHistory {
    pub epochs: Epochs,
    pub producers: ProducerStates,
}

impl LogHistory {
    /// Records an appended batch. Its `body` is read only if it is a control batch.
    pub fn note(&mut self, header: &Header, body: &[u8]) -> Option<AbortedTxn> {
        self.epochs.note(header.leader_epoch, header.base_offset);
        self.producers.note(header);
        self.producers.note_marker(&Marker::in_batch(header, body)?, header.base_offset, header.max_timestamp)
    }

    /// Records each of a segment's batches, reading only their headers and markers.
    pub fn replay_segment(
        &mut self,
        extent: &Extent,
        mut noted: impl FnMut(Option<AbortedTxn>) -> LogResult<()>,
    ) -> LogResult<()> {
        let mut cursor = extent.cursor(SEEK_WINDOW);
        while let Some(header) = cursor.header()? {
            let batch = if header.is_control() { cursor.batch()? } else { None };
            noted(self.note(&header, batch.map_or(&[], |batch| batch.body())))?;
            cursor.skip(&header);
        }
        Ok(())
    }

    pub fn load(folder: &Path, base_offset: i64) -> LogResult<Option<Self>> {
        checked_json::load(&names::segment_file(folder, base_offset, names::HISTORY))
    }

    pub fn save(&self, folder: &Path, base_offset: i64) -> LogResult<()> {
        let path = names::segment_file(folder, base_offset, names::HISTORY);
        fs::write(&path, checked_json::encode(self)).map_err(LogError::at(&path))
    }
}
