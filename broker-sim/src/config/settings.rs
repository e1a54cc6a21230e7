//! Finding the effective value of a setting for a broker, a topic or a group.

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;

use super::definition::{Definition, Kind};
use super::table::Level;
use super::{ConfigResource, Overrides, split_list};

pub(super) const MIN_ISR: &str = "min.insync.replicas";

/// Where a value comes from. The numbers are those of DescribeConfigs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Topic = 1,
    DynamicBroker = 2,
    DynamicCluster = 3,
    Static = 4,
    Default = 5,
    Group = 8,
}

/// One possible source of a setting's value. The first candidate in order of precedence wins.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Candidate<'a> {
    pub definition: &'static Definition,
    pub value: &'a str,
    pub source: Source,
    /// Converts this candidate's unit to the unit of the setting that was asked for.
    factor: i64,
}

impl Candidate<'_> {
    fn number(&self) -> i64 {
        let number: i64 = self.value.trim().parse().unwrap_or_default();
        // -1 means "no limit" in every unit.
        if number < 0 && self.factor > 1 { -1 } else { number.saturating_mul(self.factor) }
    }
}

/// The settings of one broker, or of the controller. Every value in it has been checked.
///
/// It dereferences to a [`SettingsView`] of the broker's own level, which has the getters.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Settings(SettingsView);

/// The settings of a broker, a topic or a group.
///
/// The getters panic on a name that is not in the table, since names come from this crate and never from a
/// client. Each call searches and parses, so hot paths cache the values that they need.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct SettingsView {
    level: Level,
    /// The topic's or the group's own values.
    own: Arc<Overrides>,
    dynamic_broker: Arc<Overrides>,
    dynamic_cluster: Arc<Overrides>,
    statics: Arc<Overrides>,
    /// How many brokers the cluster started with.
    brokers: usize,
}

impl Settings {
    pub(super) fn new(statics: Overrides, brokers: usize) -> Self {
        Settings(SettingsView {
            level: Level::Broker,
            own: Arc::default(),
            dynamic_broker: Arc::default(),
            dynamic_cluster: Arc::default(),
            statics: Arc::new(statics),
            brokers,
        })
    }

    /// One broker's settings, unchecked.
    #[cfg(test)]
    pub fn of(values: &[(&str, &str)]) -> Self {
        Settings::new(values.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect(), 1)
    }

    /// Replaces what was set at run time for the whole cluster, and for this broker.
    pub fn with_dynamic(&self, cluster: Option<&Overrides>, broker: Option<&Overrides>) -> Self {
        let mut cluster = cluster.cloned().unwrap_or_default();
        // Kafka's controller publishes `min.insync.replicas` as a cluster-wide setting at start-up, because
        // every broker must use the same value.
        let at_start = self.statics.get(MIN_ISR).map(String::as_str).or(find(Level::Broker, MIN_ISR).default);
        cluster.entry(MIN_ISR.to_owned()).or_insert_with(|| at_start.unwrap_or_default().to_owned());
        let broker = broker.cloned().unwrap_or_default();
        Settings(SettingsView {
            dynamic_cluster: Arc::new(cluster),
            dynamic_broker: Arc::new(broker),
            ..self.0.clone()
        })
    }

    pub fn topic(&self, overrides: &Overrides) -> SettingsView {
        SettingsView { level: Level::Topic, own: Arc::new(overrides.clone()), ..self.0.clone() }
    }

    pub fn group(&self, overrides: &Overrides) -> SettingsView {
        SettingsView { level: Level::Group, own: Arc::new(overrides.clone()), ..self.0.clone() }
    }

    /// The effective settings of `resource`, if `values` are its overrides.
    pub fn of_resource(&self, resource: &ConfigResource, values: &Overrides) -> SettingsView {
        match resource {
            ConfigResource::Topic(_) => self.topic(values),
            ConfigResource::Group(_) => self.group(values),
            ConfigResource::Cluster => self.with_dynamic(Some(values), None).0,
            ConfigResource::Broker(_) => {
                SettingsView { dynamic_broker: Arc::new(values.clone()), ..self.0.clone() }
            }
        }
    }

    pub(super) fn statics(&self) -> &Overrides {
        &self.0.statics
    }

    pub(super) fn with_statics(&self, statics: Overrides) -> SettingsView {
        SettingsView { statics: Arc::new(statics), ..self.0.clone() }
    }

    /// Empty unless `log.dirs` or `log.dir` is set.
    pub fn log_dirs(&self) -> Vec<PathBuf> {
        self.list("log.dirs").into_iter().map(PathBuf::from).collect()
    }
}

impl Default for Settings {
    fn default() -> Self {
        Settings::new(Overrides::new(), 1)
    }
}

impl Deref for Settings {
    type Target = SettingsView;

    fn deref(&self) -> &SettingsView {
        &self.0
    }
}

impl SettingsView {
    /// `None` if the setting is not set and has no default.
    pub fn optional(&self, name: &str) -> Option<&str> {
        self.in_force(name).map(|candidate| candidate.value.trim())
    }

    pub fn text(&self, name: &str) -> &str {
        self.optional(name).unwrap_or_default()
    }

    pub fn list(&self, name: &str) -> Vec<&str> {
        split_list(self.text(name))
    }

    pub fn flag(&self, name: &str) -> bool {
        self.text(name).eq_ignore_ascii_case("true")
    }

    pub fn double(&self, name: &str) -> f64 {
        self.text(name).parse().unwrap_or_default()
    }

    /// The value of a short, int or long setting, converted to the unit of `name`.
    pub fn long(&self, name: &str) -> i64 {
        let small_segments = || self.in_force("internal.segment.bytes");
        let internal = (name == "segment.bytes").then(small_segments).flatten();
        internal.or_else(|| self.in_force(name)).map_or(0, |candidate| candidate.number())
    }

    /// The settings that are reported, each with where its value comes from.
    pub fn listed(&self) -> impl Iterator<Item = (&'static Definition, Source)> {
        self.level.definitions().iter().filter_map(|definition| {
            let source = self.candidates(definition).first().map_or(Source::Default, |first| first.source);
            (!definition.is_hidden || source != Source::Default).then_some((definition, source))
        })
    }

    /// The value that DescribeConfigs reports. A broker setting that is not set reports its own default, not
    /// the value of its fallback.
    pub fn reported(&self, definition: &'static Definition) -> Option<String> {
        let first = self.candidates(definition).into_iter().next();
        match first.filter(|first| self.level != Level::Broker || first.definition.name == definition.name) {
            _ if definition.kind == Kind::Password => None,
            Some(first) if matches!(definition.kind, Kind::Int | Kind::Long) => {
                Some(first.number().to_string())
            }
            Some(first) => Some(definition.normalise(first.value)),
            None => definition.default.map(str::to_owned),
        }
    }

    /// The synonyms that DescribeConfigs reports. Kafka omits those in other units, such as
    /// `log.retention.hours`, unless a synonym in the setting's own unit precedes them.
    pub fn synonyms(&self, definition: &'static Definition) -> Vec<Candidate<'_>> {
        let broker_name = match (self.level, definition.fallback) {
            (Level::Topic | Level::Group, Some((name, _))) => name,
            _ => definition.name,
        };
        let is_own = |candidate: &Candidate<'_>| matches!(candidate.source, Source::Topic | Source::Group);
        let (own, inherited): (Vec<_>, Vec<_>) = self.candidates(definition).into_iter().partition(is_own);
        let inherited =
            inherited.into_iter().skip_while(|candidate| candidate.definition.name != broker_name);
        own.into_iter().chain(inherited).collect()
    }

    /// The candidates in order of precedence: every value that was set for the setting or its fallbacks, and
    /// then their defaults.
    pub(super) fn candidates(&self, definition: &'static Definition) -> Vec<Candidate<'_>> {
        let mut found = Vec::new();
        let mut chain = Vec::new();
        if self.level == Level::Broker {
            chain.push((definition, 1));
        } else if let Some(value) = self.own.get(definition.name) {
            let source = if self.level == Level::Topic { Source::Topic } else { Source::Group };
            found.push(Candidate { definition, value, source, factor: 1 });
        }
        let mut last = (definition, 1);
        while let Some((name, factor)) = last.0.fallback {
            last = (find(Level::Broker, name), last.1 * factor);
            chain.push(last);
        }
        for (layer, source) in [
            (&self.dynamic_broker, Source::DynamicBroker),
            (&self.dynamic_cluster, Source::DynamicCluster),
            (&self.statics, Source::Static),
        ] {
            found.extend(chain.iter().filter_map(|&(definition, factor)| {
                Some(Candidate { definition, value: layer.get(definition.name)?, source, factor })
            }));
        }
        found.extend(chain.iter().filter_map(|&(definition, factor)| {
            Some(Candidate {
                definition,
                value: self.default_of(definition)?,
                source: Source::Default,
                factor,
            })
        }));
        found
    }

    fn in_force(&self, name: &str) -> Option<Candidate<'_>> {
        let definition = find(self.level, name);
        let own_default =
            || Some(Candidate { definition, value: definition.default?, source: Source::Default, factor: 1 });
        self.candidates(definition).into_iter().next().or_else(own_default)
    }

    fn default_of(&self, definition: &Definition) -> Option<&'static str> {
        match definition.name {
            "default.replication.factor"
            | "offsets.topic.replication.factor"
            | "transaction.state.log.replication.factor" => {
                Some(["1", "2", "3"][self.brokers.clamp(1, 3) - 1])
            }
            _ => definition.default,
        }
    }
}

fn find(level: Level, name: &str) -> &'static Definition {
    level.find(name).unwrap_or_else(|| panic!("{name} is not in the table of {level:?} settings"))
}
