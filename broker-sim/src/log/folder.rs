//! Claiming a data or log folder. A marker file records the folder's owner and format, and a lock on that
//! file keeps other clusters out.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::{BufReader, Write};
use std::path::{Path, PathBuf};

use uuid::Uuid;

use super::file;
use crate::error::{Error, Result};

const MARKER: &str = "broker-sim.properties";
/// Goes up with each change that an older broker-sim would misread.
const FORMAT_VERSION: &str = "1";
/// Files that do not make a folder count as non-empty. File systems, file browsers and Git users create them.
const IGNORED_FILES: [&str; 5] = [MARKER, "lost+found", ".DS_Store", ".gitkeep", ".gitignore"];

/// A claimed folder, which stays locked until this is dropped.
#[derive(Debug)]
pub(crate) struct Folder {
    path: PathBuf,
    cluster_id: Uuid,
    marker: File,
}

impl Folder {
    /// The folder of a whole cluster. It gets a new cluster id if it is empty or does not exist.
    pub fn claim_data(path: impl AsRef<Path>) -> Result<Folder> {
        Self::claim(path.as_ref(), "a cluster's data", None)
    }

    pub(super) fn claim_log(path: &Path, broker: i32, cluster_id: Uuid) -> Result<Folder> {
        Self::claim(path, &format!("the logs of broker {broker}"), Some(cluster_id))
    }

    fn claim(path: &Path, holds: &str, cluster_id: Option<Uuid>) -> Result<Folder> {
        fs::create_dir_all(path).map_err(Error::at(path))?;
        let marker_path = path.join(MARKER);
        let names = file::names_in(path)?;
        let content = names.iter().filter(|name| !IGNORED_FILES.contains(&name.as_str())).min();
        let foreign = |name| {
            Error::folder(
                path,
                format!("not a broker-sim folder, and not empty (it has {name:?}); use an empty one"),
            )
        };
        if let Some(name) = content.filter(|_| !names.iter().any(|name| name == MARKER)) {
            return Err(foreign(name));
        }
        let opened = File::options().read(true).append(true).create(true).open(&marker_path);
        let marker = opened.map_err(Error::at(&marker_path))?;
        marker.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::folder(path, "in use by another broker-sim cluster or broker"),
            TryLockError::Error(cause) => Error::at(&marker_path)(cause),
        })?;
        let mut folder =
            Folder { path: path.to_owned(), cluster_id: cluster_id.unwrap_or_else(Uuid::new_v4), marker };

        let found = java_properties::read(BufReader::new(&folder.marker));
        let found = found.map_err(|cause| Error::folder(&marker_path, cause.to_string()))?;
        if !found.is_empty() {
            folder.cluster_id =
                check_marker(&found, holds, cluster_id).map_err(|reason| Error::folder(path, reason))?;
        } else if let Some(name) = content {
            return Err(foreign(name));
        } else {
            let text =
                format!("format.version={FORMAT_VERSION}\nholds={holds}\ncluster.id={}\n", folder.cluster_id);
            folder.marker.write_all(text.as_bytes()).map_err(Error::at(&marker_path))?;
        }
        Ok(folder)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn cluster_id(&self) -> Uuid {
        self.cluster_id
    }

    /// Syncs the marker file, so that it survives a real power loss.
    pub fn sync(&self) -> Result<()> {
        file::sync(&self.path.join(MARKER))?;
        Ok(file::sync(&self.path)?)
    }
}

fn check_marker(
    found: &HashMap<String, String>,
    holds: &str,
    cluster_id: Option<Uuid>,
) -> Result<Uuid, String> {
    let get =
        |key| found.get(key).map(|value| value.trim()).ok_or_else(|| format!("its {MARKER} has no {key}"));
    let version = get("format.version")?;
    if version != FORMAT_VERSION {
        return Err(format!(
            "has format version {version}, and this broker-sim reads version {FORMAT_VERSION}"
        ));
    }
    if get("holds")? != holds {
        return Err(format!("holds {}, not {holds}", get("holds")?));
    }
    let id =
        get("cluster.id")?.parse().map_err(|cause| format!("its {MARKER} has a bad cluster.id: {cause}"))?;
    if cluster_id.is_some_and(|expected| expected != id) {
        return Err(
            "belongs to another cluster; start with that cluster's data folder, or empty this one".into()
        );
    }
    Ok(id)
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Unlock explicitly. Closing the file is not enough if another thread is spawning a child process,
        // which inherits the lock.
        let _ = self.marker.unlock();
    }
}
