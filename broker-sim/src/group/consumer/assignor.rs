//! The server-side assignors.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use super::{PartitionSet, TopicIdPartition};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Assignor {
    /// Balances the members' partition counts, and moves as few partitions as it can.
    Uniform,
    /// Splits each topic into ranges, so that members with the same subscription get the same partition
    /// numbers of each topic.
    Range,
}

/// A member, as an assignor sees it.
pub(super) struct MemberSpec<'a> {
    pub instance_id: Option<&'a str>,
    /// The partition count of each subscribed topic.
    pub topics: BTreeMap<Uuid, i32>,
    pub current: &'a PartitionSet,
}

impl Assignor {
    pub fn name(self) -> &'static str {
        match self {
            Assignor::Uniform => "uniform",
            Assignor::Range => "range",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Assignor::Uniform, Assignor::Range].into_iter().find(|assignor| assignor.name() == name)
    }

    /// Returns one target assignment per member. `members` must be in order of member id.
    pub(super) fn assign(self, members: &[MemberSpec<'_>]) -> Vec<PartitionSet> {
        let mut subscribers = Subscribers::new();
        for (member, candidate) in members.iter().enumerate() {
            for (topic, count) in &candidate.topics {
                subscribers.entry((*topic, *count)).or_default().push(member);
            }
        }
        match self {
            Assignor::Uniform => uniform(members, subscribers),
            Assignor::Range => range(members, subscribers),
        }
    }
}

/// For each topic id and partition count, the indexes of the members that subscribe to the topic.
type Subscribers = BTreeMap<(Uuid, i32), Vec<usize>>;

fn range(members: &[MemberSpec<'_>], subscribers: Subscribers) -> Vec<PartitionSet> {
    let mut targets = vec![PartitionSet::new(); members.len()];
    for ((topic, count), mut subscribers) in subscribers {
        // Static members come first, in order of instance id, so that a restart does not move their ranges.
        subscribers
            .sort_by_key(|member| (members[*member].instance_id.is_none(), members[*member].instance_id));
        let (share, extra) = (count as usize / subscribers.len(), count as usize % subscribers.len());
        let mut partitions = (0..count).map(|index| (topic, index));
        for (rank, member) in subscribers.into_iter().enumerate() {
            targets[member].extend(partitions.by_ref().take(share + usize::from(rank < extra)));
        }
    }
    targets
}

fn uniform(members: &[MemberSpec<'_>], subscribers: Subscribers) -> Vec<PartitionSet> {
    let mut taken = PartitionSet::new();
    let kept = members.iter().map(|member| {
        let wanted =
            |(topic, index): &TopicIdPartition| member.topics.get(topic).is_some_and(|count| index < count);
        member
            .current
            .iter()
            .copied()
            .filter(|partition| wanted(partition) && taken.insert(*partition))
            .collect()
    });
    let mut loads = Loads::new(kept.collect());

    // Topics with few subscribers leave little choice, so they go first.
    let mut topics: Vec<_> = subscribers.into_iter().collect();
    topics.sort_by_key(|(_, subscribers)| subscribers.len());
    for ((topic, count), _) in topics {
        for partition in (0..count).map(|index| (topic, index)).filter(|partition| !taken.contains(partition))
        {
            let lightest =
                loads.order.iter().find(|(_, member)| members[*member].topics.contains_key(&topic));
            if let Some(&(_, member)) = lightest {
                loads.change(member, |target| target.insert(partition));
            }
        }
    }
    while let Some((giver, taker, partition)) = loads.next_move(members) {
        loads.change(giver, |target| target.remove(&partition));
        loads.change(taker, |target| target.insert(partition));
    }
    loads.targets
}

/// The target assignments being built, and the members ordered by their partition counts.
struct Loads {
    targets: Vec<PartitionSet>,
    order: BTreeSet<(usize, usize)>,
}

impl Loads {
    fn new(targets: Vec<PartitionSet>) -> Self {
        Loads { order: targets.iter().map(PartitionSet::len).zip(0..).collect(), targets }
    }

    fn change(&mut self, member: usize, change: impl FnOnce(&mut PartitionSet) -> bool) {
        self.order.remove(&(self.targets[member].len(), member));
        change(&mut self.targets[member]);
        self.order.insert((self.targets[member].len(), member));
    }

    /// Finds a partition to move, from the most loaded member that can give one to a member with at least two
    /// fewer.
    fn next_move(&self, members: &[MemberSpec<'_>]) -> Option<(usize, usize, TopicIdPartition)> {
        self.order.iter().rev().find_map(|&(load, giver)| {
            self.order.iter().take_while(|(lighter, _)| lighter + 1 < load).find_map(|&(_, taker)| {
                let wanted =
                    self.targets[giver].iter().rfind(|(topic, _)| members[taker].topics.contains_key(topic));
                Some((giver, taker, *wanted?))
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn assign(
        assignor: Assignor,
        topics: &[BTreeMap<Uuid, i32>],
        current: &[PartitionSet],
    ) -> Vec<PartitionSet> {
        let none = PartitionSet::new();
        let members = topics.iter().enumerate().map(|(member, topics)| MemberSpec {
            instance_id: None,
            topics: topics.clone(),
            current: current.get(member).unwrap_or(&none),
        });
        assignor.assign(&members.collect::<Vec<_>>())
    }

    fn topics(counts: &[i32], mask: u8) -> BTreeMap<Uuid, i32> {
        let all = counts.iter().enumerate().filter(|(topic, _)| mask >> topic & 1 == 1);
        all.map(|(topic, count)| (Uuid::from_u128(topic as u128), *count)).collect()
    }

    #[test]
    fn range_gives_each_member_the_same_numbers_of_each_topic() {
        let targets = assign(Assignor::Range, &vec![topics(&[3, 3], 0b11); 2], &[]);
        let indexes = |target: &PartitionSet| target.iter().map(|(_, index)| *index).collect::<Vec<_>>();
        assert_eq!((indexes(&targets[0]), indexes(&targets[1])), (vec![0, 1, 0, 1], vec![2, 2]));
    }

    proptest! {
        #[test]
        fn each_partition_goes_to_one_of_its_subscribers(
            counts in prop::collection::vec(1..9, 1..5),
            before in prop::collection::vec(0u8..16, 1..6),
            after in prop::collection::vec(0u8..16, 1..6),
            assignor in prop::sample::select(vec![Assignor::Uniform, Assignor::Range]),
        ) {
            let subscriptions = |masks: &[u8]| masks.iter().map(|mask| topics(&counts, *mask)).collect::<Vec<_>>();
            let current = assign(assignor, &subscriptions(&before), &[]);
            let wanted = subscriptions(&after);
            let targets = assign(assignor, &wanted, &current);

            let mut given: Vec<TopicIdPartition> = targets.iter().flatten().copied().collect();
            given.sort();
            let all = topics(&counts, after.iter().fold(0, |all, mask| all | mask));
            let all: Vec<_> = all.into_iter().flat_map(|(topic, count)| (0..count).map(move |i| (topic, i))).collect();
            prop_assert_eq!(given, all);
            for (target, topics) in targets.iter().zip(&wanted) {
                prop_assert!(target.iter().all(|(topic, _)| topics.contains_key(topic)));
            }
        }

        #[test]
        fn uniform_is_even_and_moves_only_what_a_new_member_needs(
            counts in prop::collection::vec(1..20, 1..4),
            members in 1..8usize,
        ) {
            let before = assign(Assignor::Uniform, &vec![topics(&counts, 0xff); members], &[]);
            let after = assign(Assignor::Uniform, &vec![topics(&counts, 0xff); members + 1], &before);
            let share = counts.iter().sum::<i32>() as usize / (members + 1);
            prop_assert!(after.iter().all(|target| (share..=share + 1).contains(&target.len())));
            prop_assert!(after.iter().zip(&before).all(|(after, before)| after.is_subset(before)));
            prop_assert_eq!(after[members].len(), share);
        }
    }
}
