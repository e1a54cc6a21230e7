//! Epochs and producers. Each segment has them in a file as they stood at its start, so that recovery need not
//! read the segments before it.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::cursor::{Extent, SEEK_WINDOW};
use super::error::{LogError, Result};
use super::{Aborted, Epochs, Producers, checked_json, names};
use crate::batch::{Header, Marker};

/// What a log has learnt from the batches up to some offset.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct History {
    pub epochs: Epochs,
    pub producers: Producers,
}

impl History {
    /// A batch has been appended. Its `body` matters only if it is a control batch.
    pub fn note(&mut self, header: &Header, body: &[u8]) -> Option<Aborted> {
        self.epochs.note(header.leader_epoch, header.base_offset);
        self.producers.note(header);
        self.producers.note_marker(&Marker::in_batch(header, body)?, header.base_offset, header.max_timestamp)
    }

    /// Notes a segment's batches, without reading their records.
    pub fn learn(
        &mut self,
        extent: &Extent,
        mut noted: impl FnMut(Option<Aborted>) -> Result<()>,
    ) -> Result<()> {
        let mut cursor = extent.cursor(SEEK_WINDOW);
        while let Some(header) = cursor.header()? {
            let batch = if header.is_control() { cursor.batch()? } else { None };
            noted(self.note(&header, batch.map_or(&[], |batch| batch.body())))?;
            cursor.skip(&header);
        }
        Ok(())
    }

    pub fn load(folder: &Path, base_offset: i64) -> Result<Option<Self>> {
        checked_json::load(&names::segment_file(folder, base_offset, names::HISTORY))
    }

    pub fn save(&self, folder: &Path, base_offset: i64) -> Result<()> {
        let path = names::segment_file(folder, base_offset, names::HISTORY);
        fs::write(&path, checked_json::encode(self)).map_err(LogError::at(&path))
    }
}
