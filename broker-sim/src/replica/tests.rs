use super::*;

const CONFIG: ReplicaConfig = ReplicaConfig { min_isr: 1, max_lag_ms: 1000 };

/// The leader epoch of each record.
impl LogView for Vec<i32> {
    fn start_offset(&self) -> i64 {
        0
    }

    fn end_offset(&self) -> i64 {
        self.len() as i64
    }

    fn last_epoch(&self) -> Option<i32> {
        self.last().copied()
    }

    fn end_of_epoch(&self, epoch: i32) -> EpochEnd {
        let end = self.partition_point(|&written_in| written_in <= epoch);
        EpochEnd { epoch: self[..end].last().copied().unwrap_or(epoch), end_offset: end as i64 }
    }
}

/// Broker 0 leads the replicas 0, 1 and 2.
fn state(isr: &[i32], leader_epoch: i32, partition_epoch: i32) -> PartitionState {
    let (replicas, isr) = (vec![0, 1, 2], isr.to_vec());
    PartitionState {
        replicas,
        isr,
        leader: Some(0),
        leader_epoch,
        partition_epoch,
        eligible: vec![],
        adding: vec![],
        removing: vec![],
    }
}

fn replica(broker: i32, state: &PartitionState, config: ReplicaConfig, log: &Vec<i32>) -> Replica {
    let mut replica = Replica::new(broker, config, 0, log);
    replica.assign(state, config, log, 0);
    replica
}

/// `follower` says that it has the leader's first `offset` records.
fn fetch(leader: &mut Replica, log: &Vec<i32>, follower: i32, offset: usize, now: i64) {
    let own = log[..offset].to_vec();
    let fetch = replica(follower, leader.state().unwrap(), CONFIG, &own).next_fetch(0, &own).unwrap();
    leader.on_fetch(&fetch, log, now).unwrap();
}

fn append(leader: &mut Replica, log: &mut Vec<i32>, now: i64) {
    log.push(leader.check_append(false).unwrap());
    leader.appended(log.end_offset() - 1, log, now);
}

fn proposed(leader: &mut Replica) -> Option<Vec<i32>> {
    leader.take_proposal().map(|proposal| proposal.isr)
}

#[test]
fn the_high_watermark_is_what_the_whole_isr_has() {
    let log = vec![0; 5];
    let mut leader = replica(0, &state(&[0, 1, 2], 0, 0), CONFIG, &log);
    fetch(&mut leader, &log, 1, 5, 0);
    assert_eq!(leader.high_watermark(), 0);
    fetch(&mut leader, &log, 2, 3, 0);
    assert_eq!((leader.append_outcome(0, 3), leader.append_outcome(0, 4)), (Some(Ok(())), None));
    assert!(!leader.has_current_high_watermark());
}

#[test]
fn a_follower_that_is_always_one_fetch_behind_stays_in_sync_and_one_that_stops_does_not() {
    let mut log = Vec::new();
    let mut leader = replica(0, &state(&[0, 1, 2], 0, 0), CONFIG, &log);
    for now in (0..=1500).step_by(100) {
        append(&mut leader, &mut log, now);
        fetch(&mut leader, &log, 1, log.len() - 1, now);
        leader.tick(&log, now);
        assert_eq!(proposed(&mut leader), (now == 1100).then(|| vec![0, 1]));
    }
    // Until the controller agrees, the one that stopped could still be elected.
    assert_eq!(leader.high_watermark(), 0);
    leader.assign(&state(&[0, 1], 0, 1), CONFIG, &log, 1500);
    assert_eq!(leader.high_watermark(), 15);
}

#[test]
fn a_proposed_member_holds_the_high_watermark_until_it_is_refused() {
    let mut log = vec![0];
    let mut leader = replica(0, &state(&[0], 0, 0), CONFIG, &log);
    fetch(&mut leader, &log, 1, 0, 0);
    assert_eq!(leader.take_proposal(), None);
    fetch(&mut leader, &log, 1, 1, 0);
    let proposal = leader.take_proposal().unwrap();
    assert_eq!((&proposal.isr, proposal.joining), (&vec![0, 1], Some((1, 0))));

    append(&mut leader, &mut log, 0);
    assert_eq!(leader.high_watermark(), 1);
    leader.proposal_refused(&proposal, &log);
    assert_eq!((leader.high_watermark(), leader.take_proposal()), (2, None));
}

#[test]
fn the_minimum_isr_is_checked_before_and_after_a_write_and_capped_at_the_replicas() {
    let (log, config) = (vec![0], ReplicaConfig { min_isr: 5, ..CONFIG });
    let mut leader = replica(0, &state(&[0, 1, 2], 0, 0), config, &log);
    assert_eq!(leader.check_append(true), Ok(0));
    fetch(&mut leader, &log, 1, 1, 0);
    fetch(&mut leader, &log, 2, 1, 0);
    leader.assign(&state(&[0, 1], 0, 1), config, &log, 0);
    assert_eq!(
        (leader.check_append(true), leader.check_append(false)),
        (Err(ResponseError::NotEnoughReplicas), Ok(0))
    );
    assert_eq!(leader.append_outcome(0, 1), Some(Err(ResponseError::NotEnoughReplicasAfterAppend)));
}

#[test]
fn a_write_fails_if_leadership_was_lost_in_between() {
    let log = vec![0];
    let mut leader = replica(0, &state(&[0, 1], 0, 0), CONFIG, &log);
    leader.assign(&PartitionState { leader: Some(1), ..state(&[0, 1], 1, 1) }, CONFIG, &log, 0);
    leader.assign(&state(&[0], 2, 2), CONFIG, &log, 0);
    assert_eq!(leader.append_outcome(0, 1), Some(Err(ResponseError::NotLeaderOrFollower)));
    let epochs = [1, 2, 3].map(|epoch| leader.check_leader(Some(epoch)));
    assert_eq!(
        epochs,
        [Err(ResponseError::FencedLeaderEpoch), Ok(2), Err(ResponseError::UnknownLeaderEpoch)]
    );
}

#[test]
fn a_follower_drops_exactly_the_records_that_differ() {
    let cases = [
        (vec![0, 0, 0], vec![0, 0], 2),
        (vec![0, 0, 2], vec![0, 0, 0, 0], 2),
        (vec![0, 1, 1, 3, 3], vec![0, 0, 2, 2], 1),
        (vec![1, 1], vec![0, 0, 0], 0),
        (vec![], vec![3], 0),
    ];
    for (theirs, mut own, shared) in cases {
        let state = state(&[0], 4, 0);
        let (mut leader, follower) = (replica(0, &state, CONFIG, &theirs), replica(1, &state, CONFIG, &own));
        loop {
            let fetch = follower.next_fetch(0, &own).unwrap();
            match follower.on_answer(&fetch, leader.on_fetch(&fetch, &theirs, 0).unwrap(), &own).unwrap() {
                FollowerStep::Append => break,
                FollowerStep::TruncateTo(offset) | FollowerStep::RestartAt(offset) => {
                    own.truncate(offset as usize)
                }
            }
        }
        assert_eq!(own, theirs[..shared]);
    }
}

#[test]
fn an_answer_from_an_earlier_leader_is_ignored() {
    let log = Vec::new();
    let mut follower = replica(1, &state(&[0, 1, 2], 0, 0), CONFIG, &log);
    let fetch = follower.next_fetch(0, &log).unwrap();
    follower.assign(&PartitionState { leader: Some(2), ..state(&[1, 2], 1, 1) }, CONFIG, &log, 0);
    assert_eq!(
        follower.on_answer(&fetch, FetchAnswer::Records { high_watermark: 1, start_offset: 0 }, &log),
        None
    );
}
