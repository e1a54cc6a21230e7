//! The controller's metadata on disk: one line for each decision, as a checksum and a JSON array of changes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::{Change, Metadata};
use crate::error::{Error, Result};

const FILE_NAME: &str = "metadata.log";
/// The file is rewritten as a snapshot once it exceeds twice the last snapshot's size by this many bytes.
const SLACK_BYTES: u64 = 1 << 20;

pub(crate) struct Store {
    path: PathBuf,
    file: File,
    /// Whether writes are synced, so that the file survives a real power loss.
    durable: bool,
    length: u64,
    snapshot_length: u64,
}

impl Store {
    /// Replays the file in `folder` into `metadata`. A last line that was never finished is dropped.
    pub fn open(folder: &Path, durable: bool, metadata: &mut Metadata) -> Result<Store> {
        let path = folder.join(FILE_NAME);
        let history = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read.map_err(Error::at(&path))?,
        };
        let mut position = 0;
        for line in history.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n")) {
            let damaged = || Error::folder(&path, format!("the line at byte {position} is damaged"));
            decode(line).ok_or_else(damaged)?.iter().for_each(|change| metadata.apply(change));
            position += line.len();
        }
        Store::rewrite(&path, durable, metadata).map_err(Error::at(&path))
    }

    /// Stores `changes` atomically. They must already be applied to `metadata`.
    pub fn append(&mut self, changes: &[Change], metadata: &Metadata) -> Result<()> {
        let stored = if self.length > 2 * self.snapshot_length + SLACK_BYTES {
            Store::rewrite(&self.path, self.durable, metadata).map(|store| *self = store)
        } else {
            // A failed write can leave a partial line, which nothing may follow. Setting the length makes the
            // next call rewrite the file.
            self.write(changes).inspect_err(|_| self.length = u64::MAX)
        };
        stored.map_err(Error::at(&self.path))
    }

    fn rewrite(path: &Path, durable: bool, metadata: &Metadata) -> io::Result<Store> {
        let draft = path.with_extension("new");
        let mut options = File::options();
        // Only the owner may read the file, because it holds SCRAM credentials.
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.write(true).create(true).truncate(true).open(&draft)?;
        let mut store = Store { path: path.to_owned(), file, durable, length: 0, snapshot_length: 0 };
        store.write(&metadata.snapshot())?;
        store.snapshot_length = store.length;
        fs::rename(draft, path)?;
        if let Some(folder) = path.parent().filter(|_| durable && cfg!(unix)) {
            File::open(folder)?.sync_all()?;
        }
        Ok(store)
    }

    fn write(&mut self, changes: &[Change]) -> io::Result<()> {
        let json = serde_json::to_string(changes)?;
        let line = format!("{:08x} {json}\n", crc_fast::crc32_iscsi(json.as_bytes()));
        self.file.write_all(line.as_bytes())?;
        self.length += line.len() as u64;
        if self.durable { self.file.sync_data() } else { Ok(()) }
    }
}

fn decode(line: &[u8]) -> Option<Vec<Change>> {
    let (checksum, json) = str::from_utf8(line).ok()?.trim_end().split_once(' ')?;
    let is_whole = u32::from_str_radix(checksum, 16) == Ok(crc_fast::crc32_iscsi(json.as_bytes()));
    serde_json::from_str(json).ok().filter(|_| is_whole)
}
