//! The names of the files in a partition's folder.

use std::path::{Path, PathBuf};

pub(super) const LOG: &str = "log";
pub(super) const OFFSET_INDEX: &str = "index";
pub(super) const TIME_INDEX: &str = "timeindex";
pub(super) const ABORTED: &str = "aborted";
/// The epochs and producers as they stood at the start of the segment.
pub(super) const HISTORY: &str = "history";
/// A compacted segment that is about to take the place of those from its offset up to the one in its extension.
pub(super) const SWAP_PREFIX: &str = "swap-";
/// The start of the name of a folder in which compaction works.
pub(super) const WORKSHOP_PREFIX: &str = "compacting-";
pub(super) const CHECKPOINT: &str = "partition.checkpoint";

/// The log comes first, because the others count for nothing once it is deleted.
pub(super) const SEGMENT_FILES: [&str; 5] = [LOG, OFFSET_INDEX, TIME_INDEX, ABORTED, HISTORY];
pub(super) const INDEXES: [&str; 3] = [OFFSET_INDEX, TIME_INDEX, ABORTED];

pub(super) fn segment_file(folder: &Path, base_offset: i64, extension: &str) -> PathBuf {
    folder.join(format!("{base_offset:020}.{extension}"))
}

/// The base offset and the extension.
pub(super) fn parse_segment_file(name: &str) -> Option<(i64, &str)> {
    let (digits, extension) = name.split_once('.')?;
    let base_offset =
        digits.parse().ok().filter(|offset| *offset >= 0 && format!("{offset:020}") == digits)?;
    Some((base_offset, extension))
}

/// `None` if the name could be taken for a path.
pub(super) fn partition_folder(topic: &str, index: i32) -> Option<String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (index >= 0 && !topic.is_empty() && topic.bytes().all(is_plain)).then(|| format!("{topic}-{index}"))
}

pub(super) fn parse_partition_folder(name: &str) -> Option<(String, i32)> {
    let (topic, index) = name.rsplit_once('-')?;
    let index = index.parse().ok()?;
    (partition_folder(topic, index)? == name).then(|| (topic.to_owned(), index))
}
