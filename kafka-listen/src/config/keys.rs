//! Stores each `key = value` in the right part of the configuration. Files, variables and `set` all come through here.

use super::catalog::{self, Side};
use super::options::ListenerOptions;
use super::properties::{Origin, Properties};
pub(super) use super::rules::Applied;
use super::rules::{self, Placement};
use super::topic::{NewTopic, check_topic_name};
use super::value::{duration, flag, near_miss, number, size, suggestion};
use super::{KafkaConfig, Override, java_security};

/// The keys that are the library's own, and have no section.
pub(super) const APP_KEYS: [&str; 6] = [
    "drain_timeout",
    "create_topics",
    "max_waiting_sends",
    "max_waiting_bytes",
    "transaction_id_prefix",
    "max_transactions",
];

const SECTIONS: [&str; 6] = ["producer", "consumer", "listener", "listeners", "topics", "values"];

/// An error completes a sentence that starts with the key.
pub(super) type ApplyResult = Result<Applied, String>;

impl KafkaConfig {
    pub(super) fn apply(&mut self, key: &str, value: &str, origin: &Origin) -> ApplyResult {
        match key.split_once('.').unwrap_or((key, "")) {
            ("drain_timeout", "") => self.drain_timeout = duration(value)?,
            ("create_topics", "") => self.create_topics = flag(value)?,
            ("max_waiting_sends", "") => self.line.records = number(value)?,
            ("max_waiting_bytes", "") => self.line.bytes = size(value)? as u64,
            ("transaction_id_prefix", "") => self.transaction_id_prefix = Some(value.to_owned()),
            ("max_transactions", "") => {
                self.max_transactions = value.parse().map_err(|_| "takes a number from 1 to 65535")?
            }
            ("values", name) if !name.is_empty() => {
                drop(self.values.insert(name.to_owned(), value.to_owned()))
            }
            ("topics", rest) if !rest.is_empty() => self.apply_to_topic(rest, value)?,
            ("listener", "topic" | "topics" | "pattern" | "partitions" | "send_to") => {
                return Err(
                    "cannot be a default for every listener; put it under `listeners.<id>`".to_owned()
                );
            }
            ("listener", option) => self.listener_defaults.set(&option.replace("batch.", "batch_"), value)?,
            ("listeners", rest) => {
                let (id, option) = split_listener(rest).ok_or("should be `listeners.<id>.<option>`")?;
                return self.override_for(id, false, origin).apply(&option, value, origin);
            }
            // These two Java keys only look as if they had a section.
            ("producer", "type") | ("consumer", "timeout.ms") => {
                return self.apply_property(Side::Both, key, value, origin);
            }
            ("producer", name) => return self.apply_property(Side::Producer, name, value, origin),
            ("consumer", name) => return self.apply_property(Side::Consumer, name, value, origin),
            _ => return self.apply_property(Side::Both, key, value, origin),
        }
        Ok(Applied::Taken)
    }

    pub(super) fn override_for(
        &mut self,
        id: &str,
        from_environment: bool,
        origin: &Origin,
    ) -> &mut ListenerOptions {
        // Only the last is reused, so that the layers stay in the order that they were given in.
        if !self.overrides.last().is_some_and(|last| last.id == id && last.origin == *origin) {
            let options = ListenerOptions::default();
            self.overrides.push(Override {
                id: id.to_owned(),
                from_environment,
                origin: origin.clone(),
                options,
            });
        }
        &mut self.overrides.last_mut().expect("one was just added").options
    }

    fn apply_property(&mut self, section: Side, name: &str, value: &str, origin: &Origin) -> ApplyResult {
        if let Some(translated) = java_security::translate(name, value) {
            for (name, value) in translated {
                self.apply_property(section, name, &value, origin)?;
            }
            return Ok(Applied::Taken);
        }
        match place(section, name, value, origin)? {
            Placement::Property { name, side, value } => {
                let properties: &mut Properties = match (section, side) {
                    (Side::Producer, _) | (_, Side::Producer) => &mut self.producer,
                    (Side::Consumer, _) | (_, Side::Consumer) => &mut self.consumer,
                    (Side::Both, Side::Both) => {
                        // A value for every client overrules one that an earlier source gave for one kind of client.
                        for narrower in [&mut self.producer, &mut self.consumer] {
                            narrower.remove_unless_from(name, origin);
                        }
                        &mut self.common
                    }
                };
                properties.insert(name, value, origin.clone());
            }
            Placement::Option { name, value } => self.listener_defaults.set(name, &value)?,
            Placement::Ignored => return Ok(Applied::Ignored),
        }
        Ok(Applied::Taken)
    }

    fn apply_to_topic(&mut self, key: &str, value: &str) -> Result<(), String> {
        let (name, setting) = match key.rfind(".config.") {
            Some(at) if !key.ends_with(".partitions") && !key.ends_with("config.replicas") => {
                (&key[..at], &key[at + 1..])
            }
            _ => key
                .rsplit_once('.')
                .ok_or("should be `topics.<name>.partitions`, `.replicas` or `.config.<setting>`")?,
        };
        check_topic_name(name).map_err(|reason| format!("is wrong: {reason}"))?;
        let count = || if value == "default" { Ok(None) } else { number(value).map(Some) };
        let topic = self.topics.entry(name.to_owned()).or_insert_with(|| NewTopic::new(name));
        match (setting, setting.strip_prefix("config.")) {
            ("partitions", _) => topic.partitions = count()?,
            ("replicas", _) => topic.replicas = count()?,
            (_, Some(setting)) => drop(topic.config.insert(setting.to_owned(), value.to_owned())),
            _ => {
                return Err(
                    "is not known; a topic takes `partitions`, `replicas` and `config.<setting>`".to_owned()
                );
            }
        }
        Ok(())
    }
}

impl ListenerOptions {
    /// Sets a librdkafka property for this listener's consumers. One that is refused fails the listener's start.
    pub(crate) fn set_property(&mut self, name: &str, value: &str) {
        if let Err(reason) = self.apply(&format!("consumer.{name}"), value.trim(), &None) {
            self.refused.get_or_insert(format!("`{}` {reason}", name.escape_debug()));
        }
    }

    pub(super) fn apply(&mut self, key: &str, value: &str, origin: &Origin) -> ApplyResult {
        let Some(name) = key.strip_prefix("consumer.") else {
            return self.set(key, value).map(|()| Applied::Taken);
        };
        match place(Side::Consumer, name, value, origin)? {
            Placement::Property { name, value, .. } => self.properties.insert(name, value, origin.clone()),
            Placement::Option { name, value } => self.set(name, &value)?,
            Placement::Ignored => return Ok(Applied::Ignored),
        }
        Ok(Applied::Taken)
    }
}

/// Also checks that a property in a producer's or a consumer's section is for that client.
fn place(section: Side, name: &str, value: &str, origin: &Origin) -> Result<Placement, String> {
    let placed = rules::place(name, value, origin.is_none())?
        .ok_or_else(|| format!("is not a known setting{}", hint(name)))?;
    let side = match placed {
        Placement::Property { side, .. } => side,
        Placement::Option { .. } => Side::Consumer,
        Placement::Ignored => Side::Both,
    };
    match (section, side) {
        // Java's consumer has this one too.
        (Side::Consumer, Side::Producer) if name == "request.timeout.ms" => Ok(Placement::Ignored),
        (Side::Consumer, Side::Producer) => Err("is for producers, not consumers".to_owned()),
        (Side::Producer, Side::Consumer) => Err("is for consumers, not producers".to_owned()),
        _ => Ok(placed),
    }
}

fn hint(wrong: &str) -> String {
    if wrong.starts_with('[') {
        return "; a file with headings is TOML, and its name must end in `.toml`".to_owned();
    }
    if ListenerOptions::NAMES.contains(&wrong) {
        return format!(
            "; for every listener write `listener.{wrong}`, and for one `listeners.<id>.{wrong}`"
        );
    }
    let names = || catalog::names().chain(APP_KEYS).chain(rules::java_names());
    // `topic.` and `value.` are like sections, but also start real properties.
    let section = wrong.split_once('.').filter(|_| near_miss(wrong, names()).is_none());
    let section = section.map(|(section, _)| suggestion(section, SECTIONS));
    section.filter(|hint| !hint.is_empty()).unwrap_or_else(|| suggestion(wrong, names()))
}

/// Splits `<id>.<option>`. An id may have dots in it.
fn split_listener(key: &str) -> Option<(&str, String)> {
    if let Some(at) = key.find(".consumer.") {
        return Some((&key[..at], key[at + 1..].to_owned()));
    }
    let (id, option) = key.rsplit_once('.')?;
    Some(match id.strip_suffix(".batch").filter(|_| matches!(option, "max" | "wait")) {
        Some(id) => (id, format!("batch_{option}")),
        None => (id, option.to_owned()),
    })
}
