//! The names of the files in a partition's folder.

use std::path::{Path, PathBuf};

pub(super) const LOG: &str = "log";
pub(super) const OFFSET_INDEX: &str = "index";
pub(super) const TIME_INDEX: &str = "timeindex";
pub(super) const ABORTED: &str = "aborted";
/// The epochs and producers as they stood at the start of the segment.
pub(super) const HISTORY: &str = "history";
/// Marks a compacted segment that is about to replace the segments from its base offset up to the offset
/// after this prefix.
pub(super) const SWAP_PREFIX: &str = "swap-";
/// The name prefix of compaction's temporary folder.
pub(super) const WORK_DIR_PREFIX: &str = "compacting-";
pub(super) const CHECKPOINT: &str = "partition.checkpoint";

/// A segment's files, in order of deletion. The `.log` file comes first, because recovery ignores the others
/// once it is gone.
pub(super) const SEGMENT_FILES: [&str; 5] = [LOG, OFFSET_INDEX, TIME_INDEX, ABORTED, HISTORY];
pub(super) const INDEXES: [&str; 3] = [OFFSET_INDEX, TIME_INDEX, ABORTED];

pub(super) fn segment_file(folder: &Path, base_offset: i64, extension: &str) -> PathBuf {
    folder.join(format!("{base_offset:020}.{extension}"))
}

/// Splits a segment's file name into its base offset and its extension.
pub(super) fn parse_segment_file(name: &str) -> Option<(i64, &str)> {
    let (digits, extension) = name.split_once('.')?;
    let base_offset =
        digits.parse().ok().filter(|offset| *offset >= 0 && format!("{offset:020}") == digits)?;
    Some((base_offset, extension))
}

/// The name of a partition's folder, or `None` if the topic name is not safe to use in a path.
pub(super) fn partition_folder(topic: &str, index: i32) -> Option<String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (index >= 0 && !topic.is_empty() && topic.bytes().all(is_plain)).then(|| format!("{topic}-{index}"))
}

pub(super) fn parse_partition_folder(name: &str) -> Option<(String, i32)> {
    let (topic, index) = name.rsplit_once('-')?;
    let index = index.parse().ok()?;
    (partition_folder(topic, index)? == name).then(|| (topic.to_owned(), index))
}
