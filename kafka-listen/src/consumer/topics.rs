//! Finds the topics that a listener reads, and keeps looking while it runs.
//!
//! Patterns are matched here, and consumers subscribe only to topics that exist. That makes both group protocols
//! behave alike, and finds new topics and partitions in seconds where librdkafka would take minutes. The listeners of
//! an app look at the same moments, and share their requests.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Run;
use super::beat::next_beat;
use super::member::Command;
use crate::admin::{TopicId, TopicInfo};
use crate::config::{OnFailure, Subscription};
use crate::dispatch::context::Context;
use crate::error::Error;
use crate::health::ProblemKind;
use crate::record::{TopicName, TopicPartition};

const WHILE_ALL_IS_WELL: Duration = Duration::from_secs(5);
const FOR_A_PATTERN: Duration = Duration::from_secs(3);
const WHILE_SOMETHING_IS_MISSING: Duration = Duration::from_secs(1);

/// The shortest time between metadata refreshes, however often the consumers ask for one.
const REST: Duration = Duration::from_millis(250);

/// The subject of the problem that retry or dead-letter topics cannot be made ready.
const PREPARING: &str = "topics";

/// The topics that a listener reads, as one metadata refresh found them.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Topics {
    found: BTreeMap<TopicName, Found>,
    /// What it should read and cannot, for people.
    missing: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
struct Found {
    id: Option<TopicId>,
    partitions: i32,
    /// 0 for a topic of the listener's own, and from 1 for its retry topics.
    hops: usize,
}

impl Topics {
    pub(super) fn names(&self) -> impl Iterator<Item = &TopicName> {
        self.found.keys()
    }

    pub(super) fn partition_count(&self) -> usize {
        self.partitions().count()
    }

    pub(super) fn id_of(&self, topic: &TopicName) -> Option<TopicId> {
        self.found.get(topic)?.id
    }

    /// `None` for a topic that the listener does not read.
    pub(super) fn hops_of(&self, topic: &TopicName) -> Option<usize> {
        self.found.get(topic).map(|found| found.hops)
    }

    /// The partitions of a fixed assignment that exist and fall to member `index` of `members`.
    pub(super) fn fixed_share(&self, fixed: &[i32], index: usize, members: usize) -> Vec<TopicPartition> {
        let is_ours = |name: &TopicPartition| {
            fixed.binary_search(&name.partition).is_ok_and(|at| at % members == index)
        };
        self.partitions().filter(is_ours).collect()
    }

    fn partitions(&self) -> impl Iterator<Item = TopicPartition> {
        self.found.iter().flat_map(|(topic, found)| {
            (0..found.partitions).map(|partition| TopicPartition { topic: topic.clone(), partition })
        })
    }
}

/// Fails if the cluster does not answer, or a retry or dead-letter topic cannot be had.
pub(super) async fn first_refresh(context: &Context) -> Result<Topics, Error> {
    let (topics, prepared) = refresh_metadata(context, &Topics::default()).await?;
    prepared?;
    report_missing(context, &topics);
    let sources = topics.partitions().filter(|name| topics.hops_of(&name.topic) == Some(0));
    *context.first_partitions.lock() =
        sources.map(|name| (name.clone(), topics.id_of(&name.topic))).collect();
    Ok(topics)
}

/// Keeps refreshing the metadata.
pub(super) async fn watch(run: Run, mut topics: Arc<Topics>) {
    let context = &run.dispatcher.context;
    let mut all_is_well = topics.missing.is_empty();
    loop {
        let interval = match context.settings.subscription {
            _ if !all_is_well => WHILE_SOMETHING_IS_MISSING,
            Subscription::Pattern(_) => FOR_A_PATTERN,
            Subscription::Topics(_) => WHILE_ALL_IS_WELL,
        };
        let now = Instant::now();
        let asked_after_a_rest = async {
            context.refresh_now.notified().await;
            tokio::time::sleep(REST.saturating_sub(now.elapsed())).await;
        };
        tokio::select! {
            () = tokio::time::sleep(next_beat(now, interval) - now) => {}
            () = asked_after_a_rest => {}
            () = context.refresh_at_once.notified() => {}
        }
        all_is_well = follow_the_cluster(&run, &mut topics).await;
    }
}

/// Refreshes the metadata once, and tells the members and health what has changed. Returns whether all is well.
async fn follow_the_cluster(run: &Run, topics: &mut Arc<Topics>) -> bool {
    let context = &run.dispatcher.context;
    let (found, prepared) = match refresh_metadata(context, topics).await {
        Ok(refreshed) => refreshed,
        Err(error) => {
            context.problems.raise(ProblemKind::Unreachable, "", error.to_string());
            return false;
        }
    };
    context.problems.withdraw(ProblemKind::Unreachable, "");
    match &prepared {
        Ok(()) => context.problems.withdraw(ProblemKind::Recovery, PREPARING),
        Err(error) => context.problems.raise(ProblemKind::Recovery, PREPARING, error.to_string()),
    }
    if found != **topics {
        report_missing(context, &found);
        *topics = Arc::new(found);
    }
    // Sent even if nothing has changed, since a member may have had an outdated topic id from another broker.
    run.members.iter().for_each(|member| member.send(Command::Topics(Arc::clone(topics))));

    // Without an answer, lag is reckoned from the last fetch.
    let unfetched = run.partitions_where(|partition| partition.window_full);
    let ends = context.admin.log_ends(&unfetched).await.unwrap_or_default();
    *context.known_ends.lock() =
        ends.into_iter().filter_map(|(name, end)| Some((name, end.ok()?.last_stable))).collect();
    prepared.is_ok() && topics.missing.is_empty()
}

/// Returns what there is to read, and whether the topics for failed records are ready.
async fn refresh_metadata(context: &Context, before: &Topics) -> Result<(Topics, Result<(), Error>), Error> {
    let Context { settings, admin, recovery, .. } = context;
    let sources = match &settings.subscription {
        Subscription::Topics(names) => names.clone(),
        Subscription::Pattern(_) => {
            admin.topic_names().await?.into_iter().filter(|name| settings.is_source(name)).collect()
        }
    };
    let chain = |source: &TopicName| -> Vec<TopicName> {
        let retries = (0..settings.retry_topics.len()).map(|hop| settings.retry_topic(source, hop));
        std::iter::once(source.clone()).chain(retries).collect()
    };
    let wanted: Vec<TopicName> = sources.iter().flat_map(chain).collect();
    let mut described = admin.describe(&wanted).await?;

    let mut prepared = Ok(());
    let mut may_have_created = false;
    for source in &sources {
        let is_whole = chain(source).iter().all(|name| described.contains_key(name));
        let is_new = !before.found.contains_key(source);
        // Retry topics take their size from the source, so they wait for it unless they only have to be checked.
        let can_prepare = described.contains_key(source) || !context.config.creates_topics();
        if can_prepare && (is_new || !is_whole) {
            prepared = prepared.and(recovery.prepare(source, context.ends_with(OnFailure::DeadLetter)).await);
            may_have_created |= !is_whole;
        }
    }
    if may_have_created {
        described = admin.describe(&wanted).await?;
    }

    let mut topics = Topics::default();
    for (hops, name) in sources.iter().flat_map(|source| chain(source).into_iter().enumerate()) {
        match described.get(&name) {
            Some(&TopicInfo { id, partitions, .. }) => {
                let absent = settings.partitions.iter().flatten().filter(|fixed| **fixed >= partitions);
                topics
                    .missing
                    .extend(absent.map(|fixed| format!("topic `{name}` has no partition {fixed} yet")));
                topics.found.entry(name).or_insert(Found { id, partitions, hops });
            }
            None if hops == 0 => topics.missing.push(format!("topic `{name}` does not exist yet")),
            None => {}
        }
    }
    if sources.is_empty() {
        topics.missing.push("no topic matches its pattern yet".to_owned());
    }
    Ok((topics, prepared))
}

fn report_missing(context: &Context, topics: &Topics) {
    let is_missing = |subject: &str| topics.missing.iter().any(|missing| missing == subject);
    context.problems.withdraw_if(|kind, subject| kind == ProblemKind::MissingTopic && !is_missing(subject));
    for missing in &topics.missing {
        context.problems.raise(ProblemKind::MissingTopic, missing, format!("{missing}; waiting for it"));
    }
}
