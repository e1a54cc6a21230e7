//! What the APIs for settings have in common.

use kafka_protocol::ResponseError;

use super::RequestContext;
use super::admin_support::{invalid, repeated};
use crate::acl::{Operation, Resource};
use crate::config::{ConfigResource, Overrides, Settings};
use crate::controller::check_topic_name;
use crate::error::ApiError;

// The protocol's resource types.
pub(super) const TOPIC: i8 = 2;
pub(super) const BROKER: i8 = 4;
pub(super) const BROKER_LOGGER: i8 = 8;
pub(super) const CLIENT_METRICS: i8 = 16;
pub(super) const GROUP: i8 = 32;

/// Resolves the resource that a request names, and checks that the client may do `operation` to it. A broker
/// refuses requests for another broker's settings.
pub(super) fn resource(
    kind: i8,
    name: &str,
    operation: Operation,
    cx: &RequestContext,
) -> Result<ConfigResource, ApiError> {
    match kind {
        TOPIC => cx.require(operation, Resource::Topic(name))?,
        GROUP => cx.require(operation, Resource::Group(name))?,
        _ => cx.require(operation, Resource::Cluster)?,
    }
    let own_id = cx.broker.id;
    match kind {
        TOPIC => check_topic_name(name).map(|()| ConfigResource::Topic(name.to_owned())),
        BROKER if name.is_empty() => Ok(ConfigResource::Cluster),
        BROKER if name.parse() == Ok(own_id) => Ok(ConfigResource::Broker(own_id)),
        BROKER => Err(invalid(format!("This is broker {own_id}, not {name:?}."))),
        GROUP if name.is_empty() || name.len() > i16::MAX as usize => {
            Err(invalid("That is not a group's name."))
        }
        GROUP => Ok(ConfigResource::Group(name.to_owned())),
        BROKER_LOGGER => Err(invalid("broker-sim has no log4j loggers.")),
        CLIENT_METRICS => Err(invalid("broker-sim collects no metrics from clients.")),
        _ => Err(invalid(format!("There is no resource type {kind}."))),
    }
}

/// One resource of a request that alters settings.
pub(super) trait ConfigAlteration {
    /// The resource's type and name.
    fn target(&self) -> (i8, &str);

    fn names(&self) -> impl Iterator<Item = &str>;

    /// Returns the complete set of overrides that is to replace `current`.
    fn apply(
        &self,
        resource: &ConfigResource,
        current: Overrides,
        settings: &Settings,
    ) -> Result<Overrides, ApiError>;
}

/// Alters each resource atomically. Returns one result per resource, in request order.
pub(super) fn alter(
    alterations: &[impl ConfigAlteration],
    validate_only: bool,
    cx: &RequestContext,
) -> Vec<Result<(), ApiError>> {
    let repeats = repeated(alterations.iter().map(ConfigAlteration::target));
    let results = cx.broker.control(|controller| {
        let results = alterations.iter().map(|alteration| {
            let (kind, name) = alteration.target();
            if repeats.contains(&(kind, name)) {
                return Err(invalid("The request names the resource twice."));
            }
            if let Some(name) = repeated(alteration.names()).into_iter().min() {
                return Err(invalid(format!("The request names the setting {name:?} twice.")));
            }
            if (kind, name) == (TOPIC, "") {
                return Err(invalid("Topics take their defaults from the brokers' settings."));
            }
            let resource = resource(kind, name, Operation::AlterConfigs, cx)?;
            let current = controller.metadata().configs(&resource).cloned().unwrap_or_default();
            let values = alteration.apply(&resource, current, controller.settings())?;
            controller.set_configs(resource, values, validate_only)
        });
        results.collect()
    });
    results.unwrap_or_else(|api_error| vec![Err(api_error); alterations.len()])
}

pub(super) fn not_null<'a>(name: &str, value: Option<&'a str>) -> Result<&'a str, ApiError> {
    value.ok_or_else(|| {
        ApiError::new(ResponseError::InvalidRequest, format!("The setting {name:?} cannot be null."))
    })
}
