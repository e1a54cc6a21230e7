//! Kafka's settings: what each is, where its value comes from, and which values are accepted.
//!
//! The [`table`] defines the settings. [`StartupSettings`] validates the values that a cluster is started
//! with, [`check_overrides`] validates those that clients set later, and [`Settings`] finds the effective
//! value.

mod definition;
mod listeners;
mod overrides;
mod properties;
mod security;
mod settings;
mod startup;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub(crate) use definition::Kind;
pub(crate) use listeners::{Endpoint, Listener};
pub(crate) use overrides::check_overrides;
pub(crate) use security::STANDARD_AUTHORIZER;
pub(crate) use settings::{Settings, SettingsView, Source};
pub(crate) use startup::{ResolvedSettings, StartupSettings};
pub(crate) use table::Level;

/// Values by the name of their setting.
pub(crate) type Overrides = BTreeMap<String, String>;

/// Something whose settings can change while the cluster runs. Stored in the data folder.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ConfigResource {
    Topic(String),
    Broker(i32),
    /// The defaults of every broker.
    Cluster,
    Group(String),
}

impl ConfigResource {
    pub fn level(&self) -> Level {
        match self {
            ConfigResource::Topic(_) => Level::Topic,
            ConfigResource::Broker(_) | ConfigResource::Cluster => Level::Broker,
            ConfigResource::Group(_) => Level::Group,
        }
    }
}

/// The items of a comma-separated list.
pub(crate) fn split_list(value: &str) -> Vec<&str> {
    value.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
}
