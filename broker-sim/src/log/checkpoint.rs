//! The two small files that spare a log from being read in full: its checkpoint, and each segment's history.
//! Each is a line of JSON and a line with that line's checksum.

use std::fs;
use std::io::Write;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::cursor::{Extent, SEEK_WINDOW};
use super::error::{LogError, Result};
use super::{Aborted, Epochs, Producers, file, names};
use crate::batch::{Header, Marker};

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
        load(&folder.join(names::CHECKPOINT))
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        let (path, mut text) = (folder.join(names::CHECKPOINT), encode(self).into_bytes());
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
        load(&names::segment_file(folder, base_offset, names::HISTORY))
    }

    pub fn save(&self, folder: &Path, base_offset: i64) -> Result<()> {
        let path = names::segment_file(folder, base_offset, names::HISTORY);
        fs::write(&path, encode(self)).map_err(LogError::at(&path))
    }
}

fn checksum_line(json: &str) -> String {
    format!("{:08x}", crc_fast::crc32_iscsi(json.as_bytes()))
}

fn encode(value: &impl Serialize) -> String {
    let json = serde_json::to_string(value).expect("numbers, lists and maps with number keys are valid JSON");
    format!("{json}\n{}\n", checksum_line(&json))
}

/// `None` if the file is missing or damaged.
fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        read => read.map_err(LogError::at(path))?,
    };
    let text = String::from_utf8_lossy(&bytes);
    let mut lines = text.lines();
    let json = lines.next().filter(|json| lines.next() == Some(&checksum_line(json)));
    Ok(json.and_then(|json| serde_json::from_str(json).ok()))
}
