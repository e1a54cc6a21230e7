//! A set of librdkafka properties.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::catalog::{self, Side};
#[cfg(feature = "testing")]
use super::observer::{ClientGuard, Observer};
use super::token::Tokens;
use crate::error::ConfigError;

/// The file or variable that a setting came from. `None` is code.
pub(super) type Origin = Option<Arc<str>>;

/// Values by name. Each is under the name that the catalog prefers, so that two aliases never compete.
#[derive(Clone, Default)]
pub(crate) struct Properties {
    values: BTreeMap<&'static str, (String, Origin)>,
    /// Set for a client that authenticates with the user's token provider.
    pub(crate) tokens: Option<Tokens>,
    /// How much a consumer may fetch ahead of its caller. [`share_prefetch`](Self::share_prefetch) sets it.
    pub(crate) prefetch_bytes: usize,
    /// How far a consumer may raise `fetch.max.bytes` on a long link. It is 0 if the user has set that property.
    pub(crate) largest_fetch_bytes: usize,
    /// Set by the test kit, to shorten the defaults that only some clients may have.
    pub(super) has_test_defaults: bool,
    #[cfg(feature = "testing")]
    pub(crate) observer: Option<Arc<Observer>>,
}

impl Properties {
    /// The empty set that a new configuration starts with, and that every client's properties are cloned from.
    pub(super) fn common() -> Self {
        Self {
            #[cfg(feature = "testing")]
            observer: Observer::of_this_thread(),
            ..Self::default()
        }
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.values.get(main_name(name)).map(|(value, _)| value.as_str())
    }

    /// Sets a property, whatever the user has said.
    pub(crate) fn set(&mut self, name: &'static str, value: impl ToString) {
        self.insert(main_name(name), value.to_string(), None);
    }

    /// Sets a property that the user has not.
    pub(crate) fn set_default(&mut self, name: &'static str, value: impl ToString) {
        self.values.entry(main_name(name)).or_insert_with(|| (value.to_string(), None));
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.values.iter().map(|(name, (value, _))| (*name, value.as_str()))
    }

    /// Has the test kit count a client for as long as the result exists.
    #[cfg(feature = "testing")]
    pub(crate) fn observe_client(&self) -> ClientGuard {
        self.observer.as_ref().map(|observer| observer.clients.guard())
    }

    /// Has the test kit count a consumer's poll thread for as long as the result exists.
    #[cfg(feature = "testing")]
    pub(crate) fn observe_poll_thread(&self) -> ClientGuard {
        self.observer.as_ref().map(|observer| observer.poll_threads.guard())
    }

    /// An error about `name` that says where it was set.
    pub(crate) fn error(&self, name: &str, reason: impl Into<String>) -> ConfigError {
        ConfigError::for_key(name, reason)
            .found_in(self.values.get(name).and_then(|(_, origin)| origin.as_deref()))
    }

    /// Reads a property, if it is set.
    pub(super) fn read<T>(
        &self,
        name: &str,
        read: fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, ConfigError> {
        self.get(name).map(read).transpose().map_err(|reason| self.error(name, reason))
    }

    pub(super) fn insert(&mut self, name: &'static str, value: String, origin: Origin) {
        self.values.insert(name, (value, origin));
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.values.remove(name);
    }

    pub(super) fn remove_unless_from(&mut self, name: &str, origin: &Origin) {
        if self.values.get(name).is_some_and(|(_, set_in)| set_in != origin) {
            self.values.remove(name);
        }
    }

    pub(super) fn overlay(&mut self, over: &Self) {
        self.values.extend(over.values.clone());
    }

    pub(super) fn only(&self, keep: impl Fn(Side) -> bool) -> Self {
        let mut kept = self.clone();
        kept.values.retain(|name, _| catalog::look_up(name).is_none_or(|(_, side)| keep(side)));
        kept
    }
}

fn main_name(name: &str) -> &str {
    catalog::look_up(name).map_or(name, |(main, _)| main)
}

impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self
            .iter()
            .map(|(name, value)| (name, if catalog::is_secret(name) { "[hidden]" } else { value }));
        f.debug_map().entries(shown).finish()
    }
}
