//! Reads settings from variables such as `KAFKA_BOOTSTRAP_SERVERS`.

use super::keys::{APP_KEYS, Applied};
use super::options::ListenerOptions;
use super::value::near_miss;
pub(super) use super::value::variable_form;
use super::{KafkaConfig, catalog, mistakes, rules};
use crate::error::ConfigError;

impl KafkaConfig {
    /// Applies the variables that start with `prefix` and name a setting. Others belong to someone else.
    pub(super) fn apply_variables(
        &mut self,
        prefix: &str,
        variables: impl Iterator<Item = (String, String)>,
    ) -> Result<(), ConfigError> {
        let prefix = format!("{}_", prefix.trim_end_matches('_'));
        let mut ours: Vec<_> =
            variables.filter(|(name, value)| name.starts_with(&prefix) && !value.is_empty()).collect();
        // A variable for one kind of client must be applied after the one for all clients, whose name is shorter.
        ours.sort_by(|a, b| (a.0.len(), &a.0).cmp(&(b.0.len(), &b.0)));

        let mut ignored = Vec::new();
        for (variable, value) in &ours {
            let name = variable[prefix.len()..].to_ascii_lowercase();
            let origin = Some(variable.as_str().into());
            let (key, outcome) =
                if let Some((id, key)) = name.strip_prefix("listeners_").and_then(listener_key) {
                    let outcome = self.override_for(id, true, &origin).apply(&key, value.trim(), &origin);
                    (key, outcome)
                } else if let Some(key) = app_key(&name) {
                    let outcome = self.apply(&key, value.trim(), &origin);
                    (key, outcome)
                } else {
                    if let Some(right) = nearly(&name) {
                        tracing::warn!("{variable} is not a setting; did you mean {prefix}{right}?");
                    }
                    continue;
                };
            if outcome == Ok(Applied::Ignored) {
                ignored.push(variable.as_str());
                continue;
            }
            mistakes::check_plain_text(&key, value.trim())
                .and(outcome)
                .map_err(|reason| ConfigError::for_key(&key, reason).found_in(Some(variable)))?;
        }
        super::log_ignored("the environment", &ignored);
        Ok(())
    }
}

fn app_key(name: &str) -> Option<String> {
    match name.split_once('_') {
        _ if APP_KEYS.contains(&name) => Some(name.to_owned()),
        // Kafka's own scripts read `KAFKA_DEBUG`.
        _ if name == "debug" => None,
        Some(("listener", option)) => {
            ListenerOptions::NAMES.contains(&option).then(|| format!("listener.{option}"))
        }
        Some((section @ ("producer" | "consumer"), rest)) => {
            property(rest).map(|name| format!("{section}.{name}"))
        }
        _ => property(name),
    }
}

/// The variable, without its prefix, of which `name` is likely a misspelling.
fn nearly(name: &str) -> Option<String> {
    let section =
        ["producer_", "consumer_", "listener_"].into_iter().find(|section| name.starts_with(section));
    let (section, rest) = name.split_at(section.map_or(0, str::len));
    let right = match section {
        "listener_" => near_miss(rest, ListenerOptions::NAMES.iter().copied()),
        _ => near_miss(rest, catalog::names().chain(APP_KEYS)),
    };
    right.filter(|right| *right != name).map(|right| variable_form(&format!("{section}{right}")))
}

fn property(name: &str) -> Option<String> {
    let name = name.replace('_', ".");
    (!matches!(rules::place(&name, "", false), Ok(None))).then_some(name)
}

/// Splits `<id>_<option>` or `<id>_consumer_<property>`, taking the longest option that fits.
fn listener_key(name: &str) -> Option<(&str, String)> {
    name.match_indices('_').find_map(|(at, _)| {
        let (id, rest) = (&name[..at], &name[at + 1..]);
        let key = match rest.strip_prefix("consumer_") {
            Some(rest) => property(rest).map(|name| format!("consumer.{name}")),
            None => ListenerOptions::NAMES.contains(&rest).then(|| rest.to_owned()),
        };
        key.map(|key| (id, key))
    })
}

#[cfg(test)]
#[test]
fn only_a_near_miss_is_taken_for_a_misspelling() {
    let names =
        ["sasl_pasword", "consumer_groupid", "listener_atempts", "debug", "port", "opts", "broker_id"];
    let wanted = ["SASL_PASSWORD", "CONSUMER_GROUP_ID", "LISTENER_ATTEMPTS"];
    assert_eq!(names.into_iter().filter_map(nearly).collect::<Vec<_>>(), wanted);
}
