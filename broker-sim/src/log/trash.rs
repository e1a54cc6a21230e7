//! Deletes files in the background. Deleting a large file or thousands of folders takes seconds, so they are
//! first renamed, which is quick and atomic.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::{fs, mem};

use parking_lot::Mutex;
use uuid::Uuid;

use super::error::{LogError, LogResult};
use super::file;

const SUFFIX: &str = ".deleted";

#[derive(Default)]
pub(super) struct Trash(Arc<Mutex<TrashState>>);

#[derive(Default)]
struct TrashState {
    waiting: Vec<PathBuf>,
    /// The deleting thread, which runs for as long as `waiting` is not empty.
    thread: Option<JoinHandle<()>>,
}

impl Trash {
    /// Renames a file or folder into the top of its `log_folder`, and queues its deletion. If that does not
    /// happen, the next start finds it there.
    pub fn discard(&self, path: &Path, log_folder: &Path) -> LogResult<()> {
        let renamed = log_folder.join(format!("{}{SUFFIX}", Uuid::new_v4()));
        file::rename(path, &renamed)?;
        self.delete_soon(renamed)
    }

    /// Queues the deletion of `name` if an earlier run discarded it. Any other name is ignored.
    pub fn resume_deletion(&self, log_folder: &Path, name: &str) -> LogResult<()> {
        let is_ours = name.strip_suffix(SUFFIX).is_some_and(|stem| Uuid::try_parse(stem).is_ok());
        if is_ours { self.delete_soon(log_folder.join(name)) } else { Ok(()) }
    }

    fn delete_soon(&self, path: PathBuf) -> LogResult<()> {
        let mut state = self.0.lock();
        if state.thread.is_none() {
            let shared = self.0.clone();
            let spawned =
                thread::Builder::new().name("broker-sim-trash".into()).spawn(move || empty(&shared));
            state.thread = Some(spawned.map_err(LogError::at(&path))?);
        }
        state.waiting.push(path);
        Ok(())
    }

    /// Waits for the deletion that is under way, and leaves the rest to the next start.
    pub fn stop(&self) {
        let TrashState { thread, .. } = mem::take(&mut *self.0.lock());
        if let Some(thread) = thread {
            let _ = thread.join();
        }
    }
}

impl Drop for Trash {
    fn drop(&mut self) {
        self.stop();
    }
}

fn empty(shared: &Mutex<TrashState>) {
    loop {
        let mut state = shared.lock();
        let Some(path) = state.waiting.pop() else {
            state.thread = None;
            return;
        };
        drop(state);
        if let Err(cause) = if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) } {
            tracing::warn!(path = %path.display(), "cannot delete: {cause}");
        }
    }
}
