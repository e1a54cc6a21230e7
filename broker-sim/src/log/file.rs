//! Files that are opened on demand and closed when unused, so that any number of partitions fits the limit on
//! open files.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};

use super::error::{LogError, LogResult};

/// A quarter of the process's limit, shared by all of its clusters. The rest is for sockets and the host program.
static MAX_OPEN_FILES: LazyLock<usize> = LazyLock::new(|| {
    const MOST: u64 = 16_384;
    getrlimit(Resource::Nofile).current.map_or(MOST, |limit| MOST.min(limit / 4)) as usize
});

/// The open files, in the order in which they will be considered for closing.
static OPEN: Mutex<VecDeque<Weak<LazyFileInner>>> = Mutex::new(VecDeque::new());

#[derive(Debug, Clone)]
pub(super) struct LazyFile(Arc<LazyFileInner>);

#[derive(Debug)]
struct LazyFileInner {
    path: PathBuf,
    /// If true, a missing file counts as empty, and is created when it is first opened.
    is_optional: bool,
    file: Mutex<Option<Arc<File>>>,
    used: AtomicBool,
}

impl LazyFile {
    /// A file that is made now if it does not exist. It is left closed, since many are never used.
    pub fn create(path: PathBuf) -> LogResult<Self> {
        open(&path, true)?;
        Ok(Self::new(path, false))
    }

    /// A file that is made at first use.
    pub fn optional(path: PathBuf) -> Self {
        Self::new(path, true)
    }

    fn new(path: PathBuf, is_optional: bool) -> Self {
        LazyFile(Arc::new(LazyFileInner {
            path,
            is_optional,
            file: Mutex::new(None),
            used: AtomicBool::new(false),
        }))
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }

    pub fn handle(&self) -> LogResult<Arc<File>> {
        self.0.used.store(true, Relaxed);
        let held = self.0.file.lock().clone();
        held.map_or_else(|| self.hold(), Ok)
    }

    fn hold(&self) -> LogResult<Arc<File>> {
        let file = Arc::new(open(self.path(), self.0.is_optional)?);
        if self.0.file.lock().replace(file.clone()).is_none() {
            admit(&self.0);
        }
        Ok(file)
    }

    pub fn len(&self) -> LogResult<u64> {
        match self.metadata() {
            Err(LogError::Io { cause, .. })
                if self.0.is_optional && cause.kind() == io::ErrorKind::NotFound =>
            {
                Ok(0)
            }
            metadata => Ok(metadata?.len()),
        }
    }

    pub fn metadata(&self) -> LogResult<fs::Metadata> {
        fs::metadata(self.path()).map_err(LogError::at(self.path()))
    }

    pub fn set_len(&self, len: u64) -> LogResult<()> {
        self.handle()?.set_len(len).map_err(LogError::at(self.path()))
    }

    /// Returns fewer than `len` bytes only if the file ends first.
    pub fn read(&self, position: u64, len: usize) -> LogResult<Vec<u8>> {
        let (file, mut bytes) = (self.handle()?, Vec::with_capacity(len));
        while bytes.len() < len {
            let at = position + bytes.len() as u64;
            // Reading into spare capacity saves filling it with zeros first.
            let read = rustix::io::retry_on_intr(|| {
                rustix::io::pread(&file, rustix::buffer::spare_capacity(&mut bytes), at)
            });
            if read.map_err(LogError::at(self.path()))? == 0 {
                break;
            }
        }
        bytes.truncate(len);
        Ok(bytes)
    }

    pub fn write<const N: usize>(&self, mut position: u64, parts: [&[u8]; N]) -> LogResult<()> {
        let (file, mut slices) = (self.handle()?, parts.map(IoSlice::new));
        #[cfg(target_os = "linux")]
        allocate(&file, position, parts.iter().map(|part| part.len()).sum());
        let mut left = &mut slices[..];
        while !left.is_empty() {
            let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(&file, left, position));
            let written = written.map_err(LogError::at(self.path()))?;
            IoSlice::advance_slices(&mut left, written);
            position += written as u64;
        }
        Ok(())
    }
}

/// Preallocates the blocks of a large write in one call. Otherwise ext4 would reserve each block separately.
/// The file's length does not change, so recovery sees no difference.
#[cfg(target_os = "linux")]
fn allocate(file: &File, position: u64, len: usize) {
    /// For a smaller write, the call costs more than it saves.
    const LEAST_BYTES: usize = 128 << 10;
    if len >= LEAST_BYTES {
        // Ignore a failure: not every file system supports this, and the write itself reports a lack of
        // space.
        let _ = rustix::fs::fallocate(file, rustix::fs::FallocateFlags::KEEP_SIZE, position, len as u64);
    }
}

pub(super) fn open(path: &Path, create: bool) -> LogResult<File> {
    File::options()
        .read(true)
        .write(true)
        .create(create)
        .truncate(false)
        .open(path)
        .map_err(LogError::at(path))
}

/// Adds `slot` to the open files. If the limit is reached, it first closes a file that has not been used
/// recently.
fn admit(slot: &Arc<LazyFileInner>) {
    let mut open = OPEN.lock();
    for second_chances in (0..=*MAX_OPEN_FILES).rev() {
        if open.len() < *MAX_OPEN_FILES {
            break;
        }
        let Some(oldest) = open.pop_front().and_then(|oldest| oldest.upgrade()) else { break };
        if oldest.used.swap(false, Relaxed) && second_chances > 0 {
            open.push_back(Arc::downgrade(&oldest));
        } else {
            oldest.file.lock().take();
        }
    }
    open.push_back(Arc::downgrade(slot));
}

/// Waits until a file, or the names in a folder, are on the disk.
pub(super) fn sync(path: &Path) -> LogResult<()> {
    File::open(path).and_then(|file| file.sync_data()).map_err(LogError::at(path))
}

pub(super) fn rename(from: &Path, to: &Path) -> LogResult<()> {
    fs::rename(from, to).map_err(LogError::at(from))
}

/// A file that is already gone is no error.
pub(super) fn remove(path: &Path) -> LogResult<()> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(LogError::at(path)(cause)),
        _ => Ok(()),
    }
}

pub(super) fn names_in(folder: &Path) -> LogResult<Vec<String>> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    fs::read_dir(folder).and_then(|entries| entries.map(name).collect()).map_err(LogError::at(folder))
}
