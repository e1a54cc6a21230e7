//! A cluster's ACLs, indexed by the names that they cover.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use super::entry::WILDCARD;
use super::{Acl, PatternType, ResourceType};

/// Names are stored as bytes, so that a prefix search can cut them inside a UTF-8 character.
type ByName = BTreeMap<Vec<u8>, BTreeSet<Acl>>;

/// Cheap to clone.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Acls {
    by_kind: Arc<BTreeMap<(ResourceType, PatternType), ByName>>,
    count: usize,
}

impl Acls {
    pub fn set(&mut self, acl: &Acl, present: bool) {
        let (kinds, kind) = (Arc::make_mut(&mut self.by_kind), (acl.resource_type, acl.pattern));
        let names = kinds.entry(kind).or_default();
        let entries = names.entry(acl.name.clone().into_bytes()).or_default();
        if present {
            self.count += usize::from(entries.insert(acl.clone()));
            return;
        }
        self.count -= usize::from(entries.remove(acl));
        if entries.is_empty() {
            names.remove(acl.name.as_bytes());
        }
        if names.is_empty() {
            kinds.remove(&kind);
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        let names = self.by_kind.get(&(acl.resource_type, acl.pattern));
        names.and_then(|names| names.get(acl.name.as_bytes())).is_some_and(|entries| entries.contains(acl))
    }

    /// Every ACL. Those with the same resource type, pattern type and name are adjacent.
    pub fn iter(&self) -> impl Iterator<Item = &Acl> {
        self.by_kind.values().flat_map(BTreeMap::values).flatten()
    }

    /// The ACLs that apply to one resource: by its literal name, by the wildcard or by a prefix.
    pub(super) fn covering<'a>(
        &'a self,
        resource_type: ResourceType,
        name: &'a str,
    ) -> impl Iterator<Item = &'a Acl> {
        let of = move |pattern| self.by_kind.get(&(resource_type, pattern)).into_iter();
        let literal = of(PatternType::Literal).flat_map(move |names| {
            [name, WILDCARD].into_iter().filter_map(|name| names.get(name.as_bytes()))
        });
        literal
            .chain(of(PatternType::Prefixed).flat_map(|names| with_prefixes_of(name.as_bytes(), names)))
            .flatten()
    }
}

/// The ACLs of each key that is a prefix of `name`. The search goes backwards from `name`, and skips the keys
/// that cannot be prefixes.
fn with_prefixes_of<'a>(mut name: &'a [u8], names: &'a ByName) -> impl Iterator<Item = &'a BTreeSet<Acl>> {
    std::iter::from_fn(move || {
        loop {
            let (key, entries) = names.range::<[u8], _>((Unbounded, Included(name))).next_back()?;
            let shared = key.iter().zip(name).take_while(|(a, b)| a == b).count();
            if shared == key.len() {
                name = &name[..shared.checked_sub(1)?];
                return Some(entries);
            }
            name = &name[..shared];
        }
    })
}
