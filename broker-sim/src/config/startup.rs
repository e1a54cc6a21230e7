//! Resolves the settings that a cluster is started with into the validated settings of each broker.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use super::definition::Support;
use super::overrides::{SettingError, check_broker, check_value};
use super::settings::{MIN_ISR, Settings};
use super::table::Level;
use super::{Overrides, properties, split_list};
use crate::error::{Error, Result};
use crate::limits::MAX_BROKERS;

/// The settings that are specific to one broker, and so are never shared.
const PER_BROKER: [&str; 7] =
    ["node.id", "broker.id", "broker.rack", "listeners", "advertised.listeners", "log.dirs", "log.dir"];

/// The settings as they were given. A value for one broker overrides a value for all brokers, which overrides
/// a file.
#[derive(Clone, Default)]
pub(crate) struct StartupSettings {
    common: Overrides,
    by_broker: BTreeMap<i32, Overrides>,
    files: Vec<PathBuf>,
}

#[derive(Debug, Clone)]
pub(crate) struct ResolvedSettings {
    /// The controller's settings: those of the first file, overridden by those for all brokers.
    pub cluster: Settings,
    pub brokers: BTreeMap<i32, Settings>,
    shared: Overrides,
}

/// One broker's settings from its properties file, before any overrides.
#[derive(Clone, Default)]
struct BaseSettings<'a> {
    file: Option<&'a Path>,
    values: Overrides,
}

/// Prints only the names, since a value may be a password or a key.
impl fmt::Debug for StartupSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let by_broker: BTreeMap<_, _> =
            self.by_broker.iter().map(|(id, values)| (id, values.keys())).collect();
        f.debug_struct("StartupSettings")
            .field("common", &self.common.keys())
            .field("by_broker", &by_broker)
            .field("files", &self.files)
            .finish()
    }
}

impl StartupSettings {
    pub fn set(&mut self, name: impl Into<String>, value: impl Into<String>) {
        self.common.insert(name.into().trim().to_owned(), value.into());
    }

    pub fn set_for(&mut self, broker: i32, name: impl Into<String>, value: impl Into<String>) {
        self.by_broker.entry(broker).or_default().insert(name.into().trim().to_owned(), value.into());
    }

    pub fn add_file(&mut self, path: impl Into<PathBuf>) {
        self.files.push(path.into());
    }

    /// Reads the files and validates everything. With no broker count there is one broker per file, or one
    /// broker if there are no files.
    pub fn resolve(&self, brokers: Option<usize>) -> Result<ResolvedSettings> {
        let mut ignored = BTreeSet::new();
        for values in self.by_broker.values().chain([&self.common]) {
            check_each(values, &mut ignored)?;
        }
        let bases = base_per_broker(self.read_files(&mut ignored)?, brokers)?;
        let count = bases.len();
        let mut shared = bases[0].values.clone();
        shared.retain(|name, _| !PER_BROKER.contains(&name.as_str()));
        shared.extend(self.common.clone());

        let cluster = Settings::new(shared.clone(), count);
        let mut resolved = BTreeMap::new();
        let mut folders = BTreeSet::new();
        for (position, BaseSettings { file, mut values }) in (0..).zip(bases) {
            let config_error = |problem: SettingError| {
                config_error(file.filter(|_| !self.overrides(&problem.name)), problem)
            };
            values.extend(self.common.clone());
            let id = stated_id(&values).map_err(config_error)?.unwrap_or(position);
            values.extend(self.by_broker.get(&id).cloned().unwrap_or_default());
            let settings = validated_settings(id, values, count).map_err(config_error)?;
            if let Some(folder) =
                settings.log_dirs().into_iter().find(|folder| !folders.insert(folder.clone()))
            {
                let reason =
                    format!("has {folder:?}, which is given twice; each broker needs folders of its own");
                return Err(config_error(SettingError::new("log.dirs", reason)));
            }
            let (own, common) = (settings.long(MIN_ISR), cluster.long(MIN_ISR));
            if own != common {
                let reason =
                    format!("is {own} for broker {id} and {common} for the cluster; all brokers must agree");
                return Err(config_error(SettingError::new(MIN_ISR, reason)));
            }
            if resolved.insert(id, settings).is_some() {
                return Err(config_error(SettingError::new("node.id", format!("is {id} for two brokers"))));
            }
        }
        if let Some(&unknown) = self.by_broker.keys().find(|id| !resolved.contains_key(id)) {
            return Err(Error::UnknownBroker(unknown));
        }
        if !ignored.is_empty() {
            let names: Vec<_> = ignored.iter().map(|name| name.escape_debug().to_string()).collect();
            tracing::info!("passing over settings that mean nothing to broker-sim: {}", names.join(", "));
        }
        Ok(ResolvedSettings { cluster, brokers: resolved, shared })
    }

    fn overrides(&self, name: &str) -> bool {
        self.by_broker.values().chain([&self.common]).any(|values| values.contains_key(name))
    }

    fn read_files(&self, ignored: &mut BTreeSet<String>) -> Result<Vec<BaseSettings<'_>>> {
        let mut bases = Vec::new();
        for path in &self.files {
            let values = properties::read(path)?;
            check_each(&values, ignored).map_err(|problem| config_error(Some(path), problem))?;
            if values.get("process.roles").is_some_and(|roles| split_list(roles) == ["controller"]) {
                tracing::info!("passing over {}: broker-sim has a controller built in", path.display());
            } else {
                bases.push(BaseSettings { file: Some(path), values });
            }
        }
        Ok(bases)
    }
}

impl ResolvedSettings {
    /// The settings of a broker that is added to the running cluster. It gets the first broker's listener
    /// names, each on a free port.
    pub fn for_new_broker(&self, id: i32) -> Result<Settings> {
        let mut values = self.shared.clone();
        values.retain(|name, _| !PER_BROKER.contains(&name.as_str()));
        let listeners = self.brokers.values().take(1).flat_map(|first| first.listeners(0));
        let listeners: Vec<_> = listeners.map(|listener| format!("{}://:0", listener.name)).collect();
        if listeners != ["PLAINTEXT://:0"] {
            values.insert("listeners".to_owned(), listeners.join(","));
        }
        Ok(validated_settings(id, values, self.brokers.len())?)
    }
}

/// Returns the base settings of each broker. A single file with no broker-specific settings is used for all
/// brokers.
fn base_per_broker(files: Vec<BaseSettings<'_>>, brokers: Option<usize>) -> Result<Vec<BaseSettings<'_>>> {
    let count = brokers.unwrap_or(files.len().max(1));
    if !(1..=MAX_BROKERS).contains(&count) {
        return Err(Error::Invalid(format!("a cluster has from 1 to {MAX_BROKERS} brokers, not {count}")));
    }
    match files.as_slice() {
        [] => Ok(vec![BaseSettings::default(); count]),
        _ if files.len() == count => Ok(files),
        [only] if !PER_BROKER.iter().any(|&name| only.values.contains_key(name)) => {
            Ok(vec![only.clone(); count])
        }
        _ => Err(Error::Invalid(format!(
            "{count} broker(s) were asked for, but there are properties files for {}",
            files.len()
        ))),
    }
}

fn check_each(values: &Overrides, ignored: &mut BTreeSet<String>) -> Result<(), SettingError> {
    for (name, value) in values {
        if check_value(Level::Broker, name, value)? == Support::Ignored {
            ignored.insert(name.clone());
        }
    }
    Ok(())
}

fn stated_id(values: &Overrides) -> Result<Option<i32>, SettingError> {
    let id = |name| values.get(name).and_then(|id| id.trim().parse().ok()).filter(|&id: &i32| id >= 0);
    match (id("node.id"), id("broker.id")) {
        (Some(node), Some(broker)) if node != broker => {
            Err(SettingError::new("node.id", format!("is {node}, but broker.id is {broker}")))
        }
        (node, broker) => Ok(node.or(broker)),
    }
}

fn validated_settings(id: i32, mut values: Overrides, brokers: usize) -> Result<Settings, SettingError> {
    values.extend(["node.id", "broker.id"].map(|name| (name.to_owned(), id.to_string())));
    let settings = Settings::new(values, brokers);
    check_broker(&settings)?;
    settings.read_listeners(0)?;
    Ok(settings)
}

fn config_error(file: Option<&Path>, SettingError { name, reason }: SettingError) -> Error {
    match file {
        Some(file) => Error::config(&name, format!("{reason} (in {})", file.display())),
        None => Error::config(&name, reason),
    }
}
