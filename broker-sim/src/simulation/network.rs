//! Carries messages, each with a delay of its own, unless a fault is in the way.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;

use super::SimContext;
use super::message::{Address, Message, SimCall, SimResponse};

pub(super) struct Envelope {
    pub from: Address,
    pub to: Address,
    pub message: Message,
}

#[derive(Default)]
pub(super) struct Network {
    /// By time of arrival, and then of sending.
    in_flight: BTreeMap<(i64, u64), Envelope>,
    pub faults: NetworkFaults,
}

#[derive(Default)]
pub(super) struct NetworkFaults {
    /// Brokers that only clients can reach.
    pub isolated: BTreeSet<Address>,
    pub is_copying_stalled: bool,
    /// Each is cut in one direction.
    pub cuts: BTreeSet<(Address, Address)>,
    /// The most that a message to or from a broker is held up.
    pub slow_ms: BTreeMap<Address, i64>,
    pub dropped_percent: u8,
    pub lost_replies_percent: u8,
}

impl NetworkFaults {
    pub fn is_cut(&self, from: Address, to: Address) -> bool {
        let ends = [from, to];
        let is_internal = ends.iter().all(|end| matches!(end, Address::Broker(_) | Address::Controller));
        self.cuts.contains(&(from, to)) || is_internal && ends.iter().any(|end| self.isolated.contains(end))
    }
}

impl Network {
    /// The next message that arrives by `time`, with the time at which it does.
    pub fn next_by(&mut self, time: i64) -> Option<(i64, Envelope)> {
        let first = self.in_flight.first_entry().filter(|first| first.key().0 <= time)?;
        Some((first.key().0, first.remove()))
    }
}

impl SimContext {
    pub fn send(&mut self, from: Address, to: Address, message: Message) {
        let faults = &self.network.faults;
        let lost_percent = match message {
            // A leader must learn the outcome of its ISR proposal, so these messages can be late or refused,
            // but never lost.
            Message::Propose(..) | Message::Refused(..) => 0,
            _ if faults.is_cut(from, to) => 100,
            Message::Fetch(..) | Message::Fetched(..) if faults.is_copying_stalled => 100,
            Message::Response(..) => faults.dropped_percent.max(faults.lost_replies_percent),
            _ => faults.dropped_percent,
        };
        let slow_ms = faults.slow_ms.get(&from).max(faults.slow_ms.get(&to)).copied().unwrap_or(0);
        if !self.chance(lost_percent) {
            let key = (self.now + self.rng.i64(1..=10 + slow_ms), self.serial());
            self.network.in_flight.insert(key, Envelope { from, to, message });
        }
    }

    pub fn respond(&mut self, broker: i32, call: SimCall, result: Result<SimResponse, ResponseError>) {
        self.send(Address::Broker(broker), call.caller, Message::Response(call, result));
    }
}
