//! The format of a log's small files: a line of JSON, and a line with that line's checksum.

use std::fs;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::{LogError, LogResult};

fn checksum_line(json: &str) -> String {
    format!("{:08x}", crc_fast::crc32_iscsi(json.as_bytes()))
}

pub(super) fn encode(value: &impl Serialize) -> String {
    let json = serde_json::to_string(value).expect("numbers, lists and maps with number keys are valid JSON");
    format!("{json}\n{}\n", checksum_line(&json))
}

/// `None` if the file is missing or damaged.
pub(super) fn load<T: DeserializeOwned>(path: &Path) -> LogResult<Option<T>> {
    let bytes = match fs::read(path) {
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        read => read.map_err(LogError::at(path))?,
    };
    let text = String::from_utf8_lossy(&bytes);
    let mut lines = text.lines();
    let json = lines.next().filter(|json| lines.next() == Some(&checksum_line(json)));
    Ok(json.and_then(|json| serde_json::from_str(json).ok()))
}
