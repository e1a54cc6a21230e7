//! Deleting a large file or thousands of folders takes seconds. So they are renamed, which is quick and atomic,
//! and a thread deletes them.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::{fs, mem};

use parking_lot::Mutex;
use uuid::Uuid;

use super::error::{LogError, Result};
use super::file;

const SUFFIX: &str = ".deleted";

#[derive(Default)]
pub(super) struct Trash(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    waiting: Vec<PathBuf>,
    /// Runs for as long as anything is waiting.
    thread: Option<JoinHandle<()>>,
}

impl Trash {
    /// Moves a file or folder to the top of its `log_folder`, where the next start will find it if need be.
    pub fn throw(&self, path: &Path, log_folder: &Path) -> Result<()> {
        let renamed = log_folder.join(format!("{}{SUFFIX}", Uuid::new_v4()));
        file::rename(path, &renamed)?;
        self.delete_soon(renamed)
    }

    /// Takes on what an earlier run threw away, and passes over anything else.
    pub fn adopt(&self, log_folder: &Path, name: &str) -> Result<()> {
        let is_ours = name.strip_suffix(SUFFIX).is_some_and(|stem| Uuid::try_parse(stem).is_ok());
        if is_ours { self.delete_soon(log_folder.join(name)) } else { Ok(()) }
    }

    fn delete_soon(&self, path: PathBuf) -> Result<()> {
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
        let State { thread, .. } = mem::take(&mut *self.0.lock());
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

fn empty(shared: &Mutex<State>) {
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
