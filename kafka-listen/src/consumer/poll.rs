//! One turn of a member's loop: it carries events and records from the consumer to the member, and actions back.

use std::time::Instant;

use super::event::{ClientAction, ListenerAction, MemberAction, MemberEvent};
use super::state::Member;
use crate::client::consumer::Consumer;

/// The rest of the listener, as a member sees it. The simulation has its own, with a virtual clock.
pub(super) trait Host<C> {
    fn now(&self) -> Instant;

    /// Never waits.
    fn next_event(&mut self) -> Option<MemberEvent>;

    /// Never waits.
    fn perform(&mut self, action: ListenerAction, member: &Member, consumer: &C);
}

/// Does all that needs no waiting. Returns when to come back if nothing wakes the thread sooner.
pub(super) fn turn<C: Consumer>(
    member: &mut Member,
    consumer: &mut C,
    host: &mut impl Host<C>,
) -> Option<Instant> {
    while let Some(event) = consumer.next_event().map(MemberEvent::Consumer).or_else(|| host.next_event()) {
        member.handle(event, host.now());
        perform_actions(member, consumer, host);
    }

    member.sweep(host.now());
    let (now, mut has_fetched) = (host.now(), false);
    member.share_window(now);
    for ready in consumer.ready_partitions() {
        let demand = member.demand(&ready);
        let fetched = consumer.fetch(&ready.name, demand);
        // A call that gave nothing may still have left records in the queue.
        has_fetched |= demand.room > 0 && !ready.is_paused;
        if !fetched.is_empty() {
            member.handle(MemberEvent::Fetched(ready.name, fetched), now);
            perform_actions(member, consumer, host);
        }
    }

    let tick_at = member.tick(host.now());
    perform_actions(member, consumer, host);
    let poll_at = consumer.prepare_to_wait(now);
    [has_fetched.then_some(now), tick_at, poll_at].into_iter().flatten().min()
}

fn perform_actions<C: Consumer>(member: &mut Member, consumer: &mut C, host: &mut impl Host<C>) {
    while let Some(action) = member.next_action() {
        match action {
            MemberAction::Listener(action) => host.perform(action, member, consumer),
            MemberAction::Client(ClientAction::Subscribe(topics)) => consumer.subscribe(&topics),
            MemberAction::Client(ClientAction::FetchOffsets(names)) => {
                let offsets = consumer.committed(&names);
                member.handle(MemberEvent::Offsets(names, offsets), host.now());
            }
            MemberAction::Client(ClientAction::Assign(starts)) => consumer.assign(&starts),
            MemberAction::Client(ClientAction::Unassign(names)) => consumer.unassign(&names),
            MemberAction::Client(ClientAction::Seek(name, position)) => consumer.seek(&name, position),
            MemberAction::Client(ClientAction::Commit(offsets)) => consumer.commit(&offsets),
            MemberAction::Client(ClientAction::Close { deadline, forces_rebalance }) => {
                consumer.close(deadline, forces_rebalance);
            }
        }
    }
}
