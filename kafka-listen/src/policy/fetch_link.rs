//! How much larger fetches must be to make up for a long link.
//!
//! A consumer has one fetch out to each broker, and asks again only when it has unpacked the response. So each
//! response must hold enough work to outweigh the round trip that follows it.

use std::time::{Duration, Instant};

/// A response should hold as much as the consumer takes in during this many round trips.
const ROUND_TRIPS_PER_RESPONSE: f64 = 16.0;

/// The most by which a link multiplies what a response may take. By default, such a response still fits in the window
/// and the prefetch budget together, so none of it is thrown away.
const MOST_SCALE: f64 = 4.0;

/// From this round trip on, finding the size of fetches in small steps would take too long.
const LONG_ROUND_TRIP: Duration = Duration::from_micros(1_500);

/// Below this round trip, the usual fetches already outweigh it.
const SCALED_ROUND_TRIP: Duration = Duration::from_millis(5);

/// What the requests of one consumer have shown of the way to its brokers.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Link {
    /// That of the quickest request.
    pub(crate) round_trip: Duration,
    /// How many brokers it fetches from.
    pub(crate) brokers: usize,
}

/// How a link changes the size of fetches.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct LinkEffect {
    /// From 1 to [`MOST_SCALE`].
    pub(crate) scale: f64,
    /// Each step towards the right size costs round trips that matter.
    pub(crate) is_long: bool,
}

impl LinkEffect {
    pub(crate) const NONE: Self = Self { scale: 1.0, is_long: false };
}

/// The memory of the records that the caller has taken since some time. What is thrown away does not count, or fetches
/// that were too large would make the next ones larger.
pub(crate) struct Intake {
    pub(crate) bytes: usize,
    since: Instant,
}

impl Intake {
    pub(crate) fn new(now: Instant) -> Self {
        Self { bytes: 0, since: now }
    }

    /// Starts the count afresh. `usual_bytes` is the memory that a response may take on a short link.
    pub(crate) fn review(&mut self, link: Link, usual_bytes: usize, now: Instant) -> LinkEffect {
        let Self { bytes, since } = std::mem::replace(self, Self::new(now));
        if link.round_trip < SCALED_ROUND_TRIP {
            return LinkEffect { is_long: link.round_trip >= LONG_ROUND_TRIP, ..LinkEffect::NONE };
        }
        let round_trips = now.duration_since(since).div_duration_f64(link.round_trip).max(1.0);
        let wanted = ROUND_TRIPS_PER_RESPONSE * bytes as f64 / round_trips;
        // The brokers' fetches overlap, so they share the increase.
        let scale = (wanted / usual_bytes.max(1) as f64).min(MOST_SCALE) / link.brokers.max(1) as f64;
        LinkEffect { scale: scale.max(1.0), is_long: true }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The effect if the consumer takes in this many usual responses each second.
    fn effect(round_trip_ms: u64, brokers: usize, responses: usize) -> (f64, bool) {
        let (start, round_trip) = (Instant::now(), Duration::from_millis(round_trip_ms));
        let mut intake = Intake { bytes: responses << 20, since: start };
        let effect = intake.review(Link { round_trip, brokers }, 1 << 20, start + Duration::from_secs(1));
        (effect.scale, effect.is_long)
    }

    #[test]
    fn only_a_quick_consumer_on_a_long_link_gets_larger_responses() {
        assert_eq!(effect(0, 0, 100), (1.0, false));
        assert_eq!(effect(1, 1, 1_000), (1.0, false));
        assert_eq!(effect(2, 1, 1_000), (1.0, true));
        assert_eq!(effect(20, 1, 1), (1.0, true));
        assert_eq!(effect(25, 1, 5), (2.0, true));
    }

    #[test]
    fn the_increase_has_a_limit_that_the_brokers_share() {
        assert_eq!([1, 2, 30].map(|brokers| effect(100, brokers, 1_000).0), [4.0, 2.0, 1.0]);
    }
}
