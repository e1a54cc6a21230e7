//! Checking settings: one at a time, and against each other.

use kafka_protocol::ResponseError;

use super::definition::Support;
use super::security::ListenerKey;
use super::settings::{MIN_ISR, Settings, SettingsView};
use super::table::{Level, support_of_other};
use super::{ConfigResource, Overrides};
use crate::error::{ApiError, Error};

/// What is wrong with a setting.
#[derive(Debug)]
pub(super) struct SettingError {
    pub name: String,
    /// A phrase that follows the name in the error message.
    pub reason: String,
}

impl SettingError {
    pub fn new(name: &str, reason: impl Into<String>) -> Self {
        SettingError { name: name.to_owned(), reason: reason.into() }
    }
}

impl From<SettingError> for Error {
    fn from(SettingError { name, reason }: SettingError) -> Self {
        Error::config(&name, reason)
    }
}

/// Checks all the values that a client wants `resource` to have.
pub(crate) fn check_overrides(
    resource: &ConfigResource,
    values: &Overrides,
    settings: &Settings,
) -> Result<(), ApiError> {
    let level = resource.level();
    let error =
        if level == Level::Broker { ResponseError::InvalidRequest } else { ResponseError::InvalidConfig };
    let api_error =
        |SettingError { name, reason }| ApiError::new(error, format!("The setting {name:?} {reason}."));
    for (name, value) in values {
        check_value(level, name, value).map_err(api_error)?;
        if level == Level::Broker {
            check_dynamic(resource, name).map_err(api_error)?;
        }
    }
    if matches!(resource, ConfigResource::Broker(_)) && values.contains_key(MIN_ISR) {
        let message = format!("The setting {MIN_ISR:?} belongs to a topic or to all brokers, not to one.");
        return Err(ApiError::new(ResponseError::InvalidConfig, message));
    }
    let view = settings.of_resource(resource, values);
    match level {
        Level::Topic => check_order(&view, "min.compaction.lag.ms", "max.compaction.lag.ms"),
        Level::Group => check_group(&view, "", settings),
        Level::Broker => check_broker(&view),
    }
    .map_err(api_error)
}

fn check_dynamic(resource: &ConfigResource, name: &str) -> Result<(), SettingError> {
    match Level::Broker.find(name).filter(|row| row.is_dynamic) {
        None => Err(SettingError::new(name, "cannot change while the broker runs")),
        Some(row) if row.is_per_broker && *resource == ConfigResource::Cluster => {
            Err(SettingError::new(name, "can change only for one broker at a time"))
        }
        Some(_) => Ok(()),
    }
}

/// Checks one value, and tells whether it has any effect.
pub(super) fn check_value(level: Level, name: &str, value: &str) -> Result<Support, SettingError> {
    if let Some(key) = ListenerKey::parse(name).filter(|_| level == Level::Broker) {
        let support = check_value(level, key.setting, value)
            .map_err(|problem| SettingError::new(name, problem.reason))?;
        if support == Support::Honoured && !key.can_differ() {
            return Err(SettingError::new(
                name,
                "cannot be set in broker-sim, which has one value for the whole broker",
            ));
        }
        return Ok(support);
    }
    if let Some(definition) = level.find(name) {
        return definition
            .check(value)
            .map(|()| definition.support)
            .map_err(|reason| SettingError::new(name, reason));
    }
    match support_of_other(name).filter(|_| level == Level::Broker) {
        Some(Support::DefaultOnly(reason)) if !value.trim().is_empty() => {
            Err(SettingError::new(name, format!("cannot be set in broker-sim, {reason}")))
        }
        Some(_) => Ok(Support::Ignored),
        None => Err(SettingError::new(name, level.explain_unknown(name))),
    }
}

/// Checks the settings of a broker against each other.
pub(super) fn check_broker(settings: &SettingsView) -> Result<(), SettingError> {
    check_order(settings, "log.cleaner.min.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms")?;
    check_order(settings, "group.min.session.timeout.ms", "group.max.session.timeout.ms")?;
    if settings.long("log.retention.ms") == 0 {
        return Err(SettingError::new("log.retention.ms", "must be at least 1, or -1 for no limit"));
    }
    if settings.list("group.consumer.assignors").is_empty() {
        return Err(SettingError::new("group.consumer.assignors", "must name an assignor"));
    }
    if let Some(user) = settings.super_users().into_iter().find(|user| !user.contains(':')) {
        return Err(SettingError::new(
            "super.users",
            format!("has {user:?}, which is not a principal such as User:alice"),
        ));
    }
    let protocols = settings.list("group.coordinator.rebalance.protocols");
    if let Some(missing) = ["classic", "consumer"].iter().find(|protocol| !protocols.contains(protocol)) {
        let reason = format!("cannot leave out {missing}, which broker-sim always serves");
        return Err(SettingError::new("group.coordinator.rebalance.protocols", reason));
    }
    check_group(settings, "group.", settings)
}

/// Checks a group's timing settings against the broker's bounds. A broker's own defaults for them have the
/// same names after `prefix`.
fn check_group(view: &SettingsView, prefix: &str, broker: &SettingsView) -> Result<(), SettingError> {
    let name = |what| format!("{prefix}consumer.{what}");
    for what in ["heartbeat.interval.ms", "session.timeout.ms", "assignment.interval.ms"] {
        let (min, max) = (format!("group.consumer.min.{what}"), format!("group.consumer.max.{what}"));
        let (value, least, most) = (view.long(&name(what)), broker.long(&min), broker.long(&max));
        if !(least..=most).contains(&value) {
            return Err(SettingError::new(
                &name(what),
                format!("is {value}, but {min} is {least} and {max} is {most}"),
            ));
        }
    }
    let (heartbeat, session) = (name("heartbeat.interval.ms"), name("session.timeout.ms"));
    if view.long(&heartbeat) >= view.long(&session) {
        return Err(SettingError::new(&heartbeat, format!("must be less than {session}")));
    }
    Ok(())
}

fn check_order(view: &SettingsView, lesser: &str, greater: &str) -> Result<(), SettingError> {
    let (low, high) = (view.long(lesser), view.long(greater));
    if low > high {
        return Err(SettingError::new(lesser, format!("is {low}, which is more than {greater} ({high})")));
    }
    Ok(())
}
