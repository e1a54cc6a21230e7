//! A consumer group as tools see it.

use kafka_protocol::messages::consumer_group_describe_response as wire;

use super::{ConsumerGroup, Partitions, by_topic};
use crate::group::{GroupConfig, MemberSummary};
use crate::shard::Catalog;
use crate::strings::text;

impl ConsumerGroup {
    pub fn describe(&self, config: &GroupConfig, catalog: &dyn Catalog) -> wire::DescribedGroup {
        let members = self.members.iter().map(|(member_id, member)| {
            let subscription = &member.subscription;
            wire::Member::default()
                .with_member_id(text(member_id))
                .with_instance_id(subscription.instance_id.as_deref().map(text))
                .with_rack_id(subscription.rack_id.as_deref().map(text))
                .with_member_epoch(member.progress.epoch)
                .with_client_id(text(&subscription.client.id))
                .with_client_host(text(&subscription.client.host))
                .with_subscribed_topic_names(subscription.topics.iter().map(|name| text(name)).collect())
                .with_subscribed_topic_regex(Some(text(&subscription.regex)))
                .with_assignment(assignment(catalog, &member.progress.held().collect()))
                .with_target_assignment(assignment(catalog, &member.target))
                .with_member_type(subscription.classic.is_none().into())
        });
        wire::DescribedGroup::default()
            .with_group_state(self.state().to_string().into())
            .with_group_epoch(self.epoch)
            .with_assignment_epoch(self.target_epoch)
            .with_assignor_name(self.assignor(config).name().into())
            .with_members(members.collect())
    }

    pub fn member_summaries(&self, catalog: &dyn Catalog) -> Vec<MemberSummary> {
        let members = self.members.iter().map(|(member_id, member)| {
            let named = member
                .progress
                .held()
                .filter_map(|(id, index)| Some((catalog.name_of(id)?.to_owned(), index)));
            MemberSummary {
                member_id: member_id.clone(),
                instance_id: member.instance_id().clone(),
                client: member.subscription.client.clone(),
                partitions: named.collect(),
            }
        });
        members.collect()
    }
}

fn assignment(catalog: &dyn Catalog, partitions: &Partitions) -> wire::Assignment {
    let named = by_topic(partitions).into_iter().filter_map(|(id, indexes)| {
        let topic = wire::TopicPartitions::default().with_topic_id(id).with_partitions(indexes);
        Some(topic.with_topic_name(text(catalog.name_of(id)?)))
    });
    wire::Assignment::default().with_topic_partitions(named.collect())
}
