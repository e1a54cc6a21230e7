//! The faults of one run, all drawn before it starts.

use fastrand::Rng;

use super::SimPartitionId;
use super::message::Address;

#[derive(Debug, Clone)]
pub(super) enum Fault {
    /// The process dies, and its disk keeps what was written. Unless `noticed` is set, the controller learns
    /// of it only when the broker's session expires.
    Kill {
        broker: i32,
        noticed: bool,
    },
    PowerLoss(i32),
    /// The broker flushes its logs and stops.
    Stop(i32),
    Restart(i32),
    /// Every broker and the controller die at once, and start again.
    ClusterCrash {
        power_loss: bool,
    },
    Isolate(i32),
    Cut(Address, Address),
    Slow {
        broker: i32,
        by_ms: i64,
    },
    /// No broker can reach another, though all can reach the controller.
    StallCopying(bool),
    /// Ends a broker's isolation, cuts and slowness.
    Heal(i32),
    DiskFull(i32, bool),
    DropMessages {
        percent: u8,
    },
    LoseReplies {
        percent: u8,
    },
    ElectPreferred,
    MoveLeader(SimPartitionId, i32),
    Reassign(SimPartitionId, Vec<i32>),
    CancelReassignment(SimPartitionId),
    /// Retention deletes what has been acknowledged and read.
    Trim(SimPartitionId),
    Evict {
        nth: usize,
    },
    /// A client stands still, and then goes on as if nothing had happened.
    Freeze {
        client: usize,
        for_ms: i64,
    },
    RestartClient {
        client: usize,
    },
}

const KINDS: usize = 17;
const CHURN: usize = KINDS - 1;

/// Draws the faults and their times, latest first. Each run has its own mix and rate, because a uniform mix
/// rarely repeats one kind of fault often enough to find its bugs.
pub(super) fn draw(rng: &mut Rng, brokers: i32, clients: usize, until: i64) -> Vec<(i64, Fault)> {
    let mut kinds = vec![0];
    kinds.extend((0..KINDS).flat_map(|kind| vec![kind; rng.usize(..3)]));
    let longest_gap = [150, 400, 800, 1200][rng.usize(..4)];
    let mut schedule = Vec::new();
    let mut time = 0;
    while time < until {
        let kind = kinds[rng.usize(..kinds.len())];
        if kind == CHURN {
            time = churn(rng, brokers, time, &mut schedule);
        } else {
            let (fault, undo) = pick(rng, kind, brokers, clients);
            schedule.push((time, fault));
            schedule.extend(undo.map(|undo| (time + rng.i64(1..3 * longest_gap), undo)));
        }
        // Often schedule the next fault at once. The faults that matter most come while the cluster is still
        // handling the previous one.
        time += if rng.u8(..3) == 0 { rng.i64(0..20) } else { rng.i64(0..longest_gap) };
    }
    schedule.retain(|(time, _)| *time < until);
    schedule.sort_by_key(|(time, _)| -time);
    schedule
}

/// Moves leaders while replication is stalled, so that each leader gets records that the others lack. Returns
/// the time at which the stall ends.
fn churn(rng: &mut Rng, brokers: i32, mut time: i64, schedule: &mut Vec<(i64, Fault)>) -> i64 {
    schedule.push((time, Fault::StallCopying(true)));
    for _ in 0..rng.usize(2..6) {
        time += rng.i64(50..350);
        schedule
            .extend(SimPartitionId::all().map(|part| (time, Fault::MoveLeader(part, rng.i32(0..brokers)))));
    }
    schedule.push((time + 1, Fault::StallCopying(false)));
    time + 1
}

/// A fault, and what ends it.
fn pick(rng: &mut Rng, kind: usize, brokers: i32, clients: usize) -> (Fault, Option<Fault>) {
    use Fault::*;
    let broker = rng.i32(0..brokers);
    let part = rng.choice(SimPartitionId::all().collect::<Vec<_>>()).expect("there are partitions");
    let client = rng.usize(..clients);
    match kind {
        0 if rng.u8(..3) == 0 => (Stop(broker), Some(Restart(broker))),
        0 => (Kill { broker, noticed: rng.bool() }, Some(Restart(broker))),
        1 => (PowerLoss(broker), Some(Restart(broker))),
        2 if rng.u8(..3) == 0 => (ClusterCrash { power_loss: rng.bool() }, None),
        2 | 3 => (Isolate(broker), Some(Heal(broker))),
        4 => {
            let mut ends = [Address::Broker(broker), Address::Broker(rng.i32(0..brokers))];
            if ends[0] == ends[1] {
                ends[1] = if rng.bool() { Address::Controller } else { Address::Client(client) };
            }
            rng.shuffle(&mut ends);
            (Cut(ends[0], ends[1]), Some(Heal(broker)))
        }
        5 => (Slow { broker, by_ms: rng.i64(20..1000) }, Some(Heal(broker))),
        6 => (DiskFull(broker, true), Some(DiskFull(broker, false))),
        7 => (DropMessages { percent: rng.u8(1..30) }, Some(DropMessages { percent: 0 })),
        8 => (LoseReplies { percent: rng.u8(10..60) }, Some(LoseReplies { percent: 0 })),
        9 => (ElectPreferred, None),
        10 => (MoveLeader(part, broker), None),
        11 => {
            let mut target: Vec<i32> = (0..brokers).collect();
            rng.shuffle(&mut target);
            target.truncate(rng.usize(2..=3));
            (Reassign(part, target), rng.bool().then_some(CancelReassignment(part)))
        }
        12 => (Trim(part), None),
        13 => (Evict { nth: rng.usize(..3) }, None),
        14 => (Freeze { client, for_ms: rng.i64(100..4000) }, None),
        _ => (RestartClient { client }, None),
    }
}
