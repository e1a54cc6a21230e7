//! The settings of a group that uses the consumer protocol.

use super::*;

#[rustfmt::skip]
pub(super) const SETTINGS: &[Definition] = &[
    int("consumer.assignment.interval.ms", "1000").min(0).or("group.consumer.assignment.interval.ms"),
    int("consumer.heartbeat.interval.ms", "5000").min(1).or("group.consumer.heartbeat.interval.ms"),
    int("consumer.session.timeout.ms", "45000").min(1).or("group.consumer.session.timeout.ms"),
];
