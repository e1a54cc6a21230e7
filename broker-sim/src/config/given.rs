//! From what a cluster is started with to the checked settings of each broker.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use super::definition::Support;
use super::overrides::{Problem, check_broker, check_value};
use super::settings::{MIN_ISR, Settings};
use super::table::Level;
use super::{Overrides, properties, split_list};
use crate::error::{Error, Result};
use crate::limits::MAX_BROKERS;

/// The settings that tell one broker from another.
const PERSONAL: [&str; 7] =
    ["node.id", "broker.id", "broker.rack", "listeners", "advertised.listeners", "log.dirs", "log.dir"];

/// Settings as they were given. One for a single broker overrules one for all, which overrules a file.
#[derive(Clone, Default)]
pub(crate) struct Given {
    common: Overrides,
    by_broker: BTreeMap<i32, Overrides>,
    files: Vec<PathBuf>,
}

#[derive(Debug, Clone)]
pub(crate) struct Resolved {
    /// The controller's: those for all brokers, over those of the first file.
    pub cluster: Settings,
    pub brokers: BTreeMap<i32, Settings>,
    shared: Overrides,
}

/// What one broker starts from.
#[derive(Clone, Default)]
struct Base<'a> {
    file: Option<&'a Path>,
    values: Overrides,
}

/// Names only, since a value may be a password or a key.
impl fmt::Debug for Given {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let by_broker: BTreeMap<_, _> =
            self.by_broker.iter().map(|(id, values)| (id, values.keys())).collect();
        f.debug_struct("Given")
            .field("common", &self.common.keys())
            .field("by_broker", &by_broker)
            .field("files", &self.files)
            .finish()
    }
}

impl Given {
    pub fn set(&mut self, name: impl Into<String>, value: impl Into<String>) {
        self.common.insert(name.into().trim().to_owned(), value.into());
    }

    pub fn set_for(&mut self, broker: i32, name: impl Into<String>, value: impl Into<String>) {
        self.by_broker.entry(broker).or_default().insert(name.into().trim().to_owned(), value.into());
    }

    pub fn add_file(&mut self, path: impl Into<PathBuf>) {
        self.files.push(path.into());
    }

    /// Reads the files and checks everything. Without a count there is one broker a file, or just one.
    pub fn resolve(&self, brokers: Option<usize>) -> Result<Resolved> {
        let mut passed_over = BTreeSet::new();
        for values in self.by_broker.values().chain([&self.common]) {
            check_each(values, &mut passed_over)?;
        }
        let bases = spread(self.read_files(&mut passed_over)?, brokers)?;
        let count = bases.len();
        let mut shared = bases[0].values.clone();
        shared.retain(|name, _| !PERSONAL.contains(&name.as_str()));
        shared.extend(self.common.clone());

        let cluster = Settings::new(shared.clone(), count);
        let mut resolved = BTreeMap::new();
        let mut folders = BTreeSet::new();
        for (position, Base { file, mut values }) in (0..).zip(bases) {
            let blame = |problem: Problem| blame(file.filter(|_| !self.overrules(&problem.name)), problem);
            values.extend(self.common.clone());
            let id = stated_id(&values).map_err(blame)?.unwrap_or(position);
            values.extend(self.by_broker.get(&id).cloned().unwrap_or_default());
            let settings = settle(id, values, count).map_err(blame)?;
            if let Some(folder) =
                settings.log_dirs().into_iter().find(|folder| !folders.insert(folder.clone()))
            {
                let reason =
                    format!("has {folder:?}, which is given twice; each broker needs folders of its own");
                return Err(blame(Problem::new("log.dirs", reason)));
            }
            let (own, common) = (settings.long(MIN_ISR), cluster.long(MIN_ISR));
            if own != common {
                let reason =
                    format!("is {own} for broker {id} and {common} for the cluster; all brokers must agree");
                return Err(blame(Problem::new(MIN_ISR, reason)));
            }
            if resolved.insert(id, settings).is_some() {
                return Err(blame(Problem::new("node.id", format!("is {id} for two brokers"))));
            }
        }
        if let Some(&stranger) = self.by_broker.keys().find(|id| !resolved.contains_key(id)) {
            return Err(Error::UnknownBroker(stranger));
        }
        if !passed_over.is_empty() {
            let names: Vec<_> = passed_over.iter().map(|name| name.escape_debug().to_string()).collect();
            tracing::info!("passing over settings that mean nothing to broker-sim: {}", names.join(", "));
        }
        Ok(Resolved { cluster, brokers: resolved, shared })
    }

    fn overrules(&self, name: &str) -> bool {
        self.by_broker.values().chain([&self.common]).any(|values| values.contains_key(name))
    }

    fn read_files(&self, passed_over: &mut BTreeSet<String>) -> Result<Vec<Base<'_>>> {
        let mut bases = Vec::new();
        for path in &self.files {
            let values = properties::read(path)?;
            check_each(&values, passed_over).map_err(|problem| blame(Some(path), problem))?;
            if values.get("process.roles").is_some_and(|roles| split_list(roles) == ["controller"]) {
                tracing::info!("passing over {}: broker-sim has a controller built in", path.display());
            } else {
                bases.push(Base { file: Some(path), values });
            }
        }
        Ok(bases)
    }
}

impl Resolved {
    /// The settings of a broker that joins the running cluster: a listener of each name, on any free port.
    pub fn for_new_broker(&self, id: i32) -> Result<Settings> {
        let mut values = self.shared.clone();
        values.retain(|name, _| !PERSONAL.contains(&name.as_str()));
        let listeners = self.brokers.values().take(1).flat_map(|first| first.listeners(0));
        let listeners: Vec<_> = listeners.map(|listener| format!("{}://:0", listener.name)).collect();
        if listeners != ["PLAINTEXT://:0"] {
            values.insert("listeners".to_owned(), listeners.join(","));
        }
        Ok(settle(id, values, self.brokers.len())?)
    }
}

/// One base for each broker. A lone file that describes no particular broker serves them all.
fn spread(files: Vec<Base<'_>>, brokers: Option<usize>) -> Result<Vec<Base<'_>>> {
    let count = brokers.unwrap_or(files.len().max(1));
    if !(1..=MAX_BROKERS).contains(&count) {
        return Err(Error::Invalid(format!("a cluster has from 1 to {MAX_BROKERS} brokers, not {count}")));
    }
    match files.as_slice() {
        [] => Ok(vec![Base::default(); count]),
        _ if files.len() == count => Ok(files),
        [only] if !PERSONAL.iter().any(|&name| only.values.contains_key(name)) => {
            Ok(vec![only.clone(); count])
        }
        _ => Err(Error::Invalid(format!(
            "{count} broker(s) were asked for, but there are properties files for {}",
            files.len()
        ))),
    }
}

fn check_each(values: &Overrides, passed_over: &mut BTreeSet<String>) -> Result<(), Problem> {
    for (name, value) in values {
        if check_value(Level::Broker, name, value)? == Support::PassedOver {
            passed_over.insert(name.clone());
        }
    }
    Ok(())
}

fn stated_id(values: &Overrides) -> Result<Option<i32>, Problem> {
    let id = |name| values.get(name).and_then(|id| id.trim().parse().ok()).filter(|&id: &i32| id >= 0);
    match (id("node.id"), id("broker.id")) {
        (Some(node), Some(broker)) if node != broker => {
            Err(Problem::new("node.id", format!("is {node}, but broker.id is {broker}")))
        }
        (node, broker) => Ok(node.or(broker)),
    }
}

fn settle(id: i32, mut values: Overrides, brokers: usize) -> Result<Settings, Problem> {
    values.extend(["node.id", "broker.id"].map(|name| (name.to_owned(), id.to_string())));
    let settings = Settings::new(values, brokers);
    check_broker(&settings)?;
    settings.read_listeners(0)?;
    Ok(settings)
}

fn blame(file: Option<&Path>, Problem { name, reason }: Problem) -> Error {
    match file {
        Some(file) => Error::config(&name, format!("{reason} (in {})", file.display())),
        None => Error::config(&name, reason),
    }
}
