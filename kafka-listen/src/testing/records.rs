//! Reading what a test's apps have written, and waiting for it.

use std::any::type_name;

use broker_sim::Cluster;

use super::error::WaitError;
use super::kafka::TestKafka;
use super::logs;
use crate::codec::{Decode, DecodeContext, Part, States};
use crate::record::{Chunk, ConsumerRecord, RawRecord, TopicPartition};

impl TestKafka {
    /// What a `read_committed` consumer would get from a topic now, by partition and offset. Empty for no such topic.
    ///
    /// # Panics
    /// If one of its partitions has no leader, rather than leave that one's records out.
    #[track_caller]
    pub fn records(&self, topic: impl AsRef<str>) -> Vec<ConsumerRecord> {
        match logs::all_of(&self.rig.cluster, topic.as_ref()) {
            Ok(records) => records.iter().map(|record| record.get(0).into()).collect(),
            Err(error) => panic!("cannot read topic `{}`: {error}", topic.as_ref()),
        }
    }

    /// The values of [`records`](Self::records), decoded. A decoder gets the state of an app that is running, and
    /// that of [`with_state`](Self::with_state).
    ///
    /// # Errors
    /// If a value is not a `V`, or a partition stays without a leader.
    pub async fn values<V: Decode>(&self, topic: impl AsRef<str>) -> Result<Vec<V>, WaitError> {
        Ok(self.wait_for(topic, 0).await?.into_iter().map(ConsumerRecord::into_value).collect())
    }

    /// Waits until a topic has at least `count` records, and returns all that it has, by partition and offset.
    ///
    /// # Errors
    /// If they do not come in time, or a value is not a `V`.
    pub async fn wait_for<V: Decode>(
        &self,
        topic: impl AsRef<str>,
        count: usize,
    ) -> Result<Vec<ConsumerRecord<V>>, WaitError> {
        let topic = topic.as_ref();
        let wait = self.begin_wait();
        let found = loop {
            let name = topic.to_owned();
            let so_far = match self.ask(move |cluster| logs::all_of(cluster, &name)).await {
                Ok(found) if found.len() >= count => break found,
                Ok(found) => format!("it has {}", found.len()),
                Err(error) => error.to_string(),
            };
            if !wait.pause().await {
                return Err(self.give_up(format!("{count} record(s) on `{topic}` ({so_far})")).await);
            }
        };
        let (states, mut records) = (self.states_for::<V>(), Vec::new());
        for record in &found {
            records.push(decode(record.get(0), &states).await?);
        }
        Ok(records)
    }

    /// Waits for the oldest record of a topic that this call has not returned before.
    ///
    /// # Errors
    /// If none comes in time, or its value is not a `V`.
    pub async fn next<V: Decode>(&self, topic: impl AsRef<str>) -> Result<ConsumerRecord<V>, WaitError> {
        let topic = topic.as_ref();
        let wait = self.begin_wait();
        loop {
            let (name, cursors) = (topic.to_owned(), self.rig.cursors.lock().clone());
            let from = move |name: &TopicPartition| cursors.get(name).copied().unwrap_or(0);
            let found = self.ask(move |cluster| oldest(cluster, &name, from)).await;
            if let Some(record) =
                found.as_ref().map(|found| found.get(0)).filter(|record| self.claim(*record))
            {
                return decode(record, &self.states_for::<V>()).await;
            }
            if !wait.pause().await {
                return Err(self.give_up(format!("the next record on `{topic}`")).await);
            }
        }
    }

    /// Moves the cursor past `record`, unless another call has got there first.
    fn claim(&self, record: RawRecord<'_>) -> bool {
        let mut cursors = self.rig.cursors.lock();
        let cursor = cursors.entry(TopicPartition::new(record.topic(), record.partition())).or_default();
        let is_ours = *cursor <= record.offset();
        *cursor = (*cursor).max(record.offset() + 1);
        is_ours
    }

    /// The states from `with_state`, over those of the first app that has the rest of what the decoder needs.
    fn states_for<V: Decode>(&self) -> States {
        let (apps, needed) = (self.rig.observer.apps.all(), V::required_states());
        let listeners = apps.iter().flat_map(|app| app.containers());
        let mut merged = listeners.map(|listener| self.states.over(listener.states()));
        let found = merged.find(|states| needed.iter().all(|state| states.contains(*state)));
        found.unwrap_or_else(|| self.states.clone())
    }
}

fn oldest(cluster: &Cluster, topic: &str, from: impl Fn(&TopicPartition) -> i64) -> Option<Chunk> {
    let names =
        cluster.topic(topic).ok()?.partitions.into_iter().map(|it| TopicPartition::new(topic, it.partition));
    let firsts = names.filter_map(|name| logs::first_from(cluster, &name, from(&name)).ok().flatten());
    firsts.min_by_key(|record| record.get(0).timestamp())
}

async fn decode<V: Decode>(record: RawRecord<'_>, states: &States) -> Result<ConsumerRecord<V>, WaitError> {
    match DecodeContext::of(record, Part::Value, states).decode(record.value()).await {
        Ok(value) => Ok(ConsumerRecord::decoded(record, value)),
        Err(error) => Err(WaitError::Undecodable {
            partition: TopicPartition::new(record.topic(), record.partition()),
            offset: record.offset(),
            wanted: type_name::<V>(),
            error,
        }),
    }
}
