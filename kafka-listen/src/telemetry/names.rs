//! The names of metrics and labels, and the descriptions that a recorder gets.

use metrics::{Label, Unit, describe_counter, describe_gauge, describe_histogram};

pub(super) const CONSUMED: &str = "messaging.client.consumed.messages";
pub(super) const PROCESS_DURATION: &str = "messaging.process.duration";
pub(super) const SENT: &str = "messaging.client.sent.messages";
pub(super) const SEND_DURATION: &str = "messaging.client.operation.duration";

// OpenTelemetry has no names for these.
pub(super) const LAG: &str = "kafka_listen.lag";
pub(super) const UNSETTLED: &str = "kafka_listen.unsettled";
pub(super) const IN_FLIGHT: &str = "kafka_listen.in_flight";
pub(super) const RETRIES: &str = "kafka_listen.retries";
pub(super) const DEAD_LETTERS: &str = "kafka_listen.dead_letters";
pub(super) const RECOVERED: &str = "kafka_listen.recovered";
pub(super) const SKIPPED: &str = "kafka_listen.skipped";
pub(super) const SENDS_IN_FLIGHT: &str = "kafka_listen.sends_in_flight";

pub(super) const SYSTEM: Label = Label::from_static_parts("messaging.system", "kafka");
pub(super) const OPERATION: &str = "messaging.operation.name";
pub(super) const TOPIC: &str = "messaging.destination.name";
pub(super) const PARTITION: &str = "messaging.destination.partition.id";
pub(super) const GROUP: &str = "messaging.consumer.group.name";
pub(super) const LISTENER: &str = "listener";

pub(super) fn describe_listeners() {
    describe_counter!(CONSUMED, "Records given to a handler for their first attempt");
    describe_histogram!(PROCESS_DURATION, Unit::Seconds, "The time of a handler call");
    describe_gauge!(LAG, "Records from the first unsettled one to the end of the partition");
    describe_gauge!(UNSETTLED, "Records that have been fetched and not settled");
    describe_gauge!(IN_FLIGHT, "Handler calls that are running");
    describe_counter!(RETRIES, "Records given to a handler for a further attempt");
    describe_counter!(DEAD_LETTERS, "Records copied to a dead-letter topic");
    describe_counter!(RECOVERED, "Records that a recoverer has dealt with");
    describe_counter!(SKIPPED, "Records skipped after their last attempt");
}

pub(super) fn describe_sends() {
    describe_counter!(SENT, "Sends that have resolved");
    describe_histogram!(SEND_DURATION, Unit::Seconds, "The time from a send to its result");
    describe_gauge!(SENDS_IN_FLIGHT, "Sends that have not resolved");
}
