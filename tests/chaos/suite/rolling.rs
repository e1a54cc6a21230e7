//! A deployment replaces every member of a busy group, one after another, and no record is handled twice.

use chaos::{Handling, Order};

use crate::brokers::Brokers;
use crate::fleet::Fleet;

const MEMBERS: usize = 3;
const BACKLOG: u64 = 6_000;

fn roll(order: Order, handling: Handling, properties: &[(&str, &str)]) {
    let brokers = Brokers::start();
    let kafka = &brokers.kafka;
    let mut fleet = Fleet::new(kafka, 6, order, handling);
    properties.iter().for_each(|(property, value)| fleet.set(property, value));
    (0..MEMBERS).for_each(|_| _ = fleet.start());

    // The first deployment stops a member before it starts the next; the second overlaps the two.
    for surge in [false, true] {
        for old in fleet.ids() {
            fleet.await_holders(&fleet.ids());
            fleet.make_busy(kafka, &[old], BACKLOG);
            if surge {
                fleet.start();
                fleet.stop(old);
            } else {
                fleet.stop(old);
                fleet.start();
            }
        }
    }

    fleet.finish(kafka);
    let tally = fleet.check(kafka);
    assert_eq!((tally.repeats_after_crash, tally.repeats_after_failed_commit), (0, 0));
    assert!(tally.clean_handovers >= 2 * MEMBERS, "{tally:?}");
}

const QUICK_HEARTBEAT: (&str, &str) = ("heartbeat.interval.ms", "100");

#[test]
fn under_partition_order() {
    roll(Order::Partition, Handling::Automatic, &[QUICK_HEARTBEAT]);
}

#[test]
fn under_key_order_with_late_acknowledgments() {
    roll(Order::Key, Handling::Manual, &[QUICK_HEARTBEAT]);
}

#[test]
fn with_eager_rebalancing() {
    roll(Order::None, Handling::Automatic, &[QUICK_HEARTBEAT, ("partition.assignment.strategy", "range")]);
}

#[test]
fn with_the_consumer_protocol() {
    roll(Order::Key, Handling::Automatic, &[("group.protocol", "consumer")]);
}
