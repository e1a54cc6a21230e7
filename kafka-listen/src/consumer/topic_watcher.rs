//! Finds the topics that a listener reads, and keeps looking while it runs.
//!
//! Patterns are matched here, and consumers subscribe only to topics that exist. That makes both group protocols
//! behave alike, and finds new topics and partitions in seconds where librdkafka would take minutes. The listeners of
//! an app look at the same moments, and share their requests.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::beat::next_beat;
use super::event::MemberEvent;
use super::thread::MemberHandle;
use super::topics::{FoundTopic, Topics};
use crate::config::{OnFailure, Subscription};
use crate::dispatch::context::{Context, Services};
use crate::error::Error;
use crate::health::ProblemKind;
use crate::record::TopicName;

const WHILE_ALL_IS_WELL: Duration = Duration::from_secs(5);
const FOR_A_PATTERN: Duration = Duration::from_secs(3);
const WHILE_SOMETHING_IS_MISSING: Duration = Duration::from_secs(1);

/// The shortest time between metadata refreshes, however often the consumers ask for one.
const REST: Duration = Duration::from_millis(250);

/// The subject of the problem that retry or dead-letter topics cannot be made ready.
const PREPARING: &str = "topics";

/// Fails if the cluster does not answer, or a retry or dead-letter topic cannot be had.
pub(super) async fn first_refresh(context: &Context) -> Result<Topics, Error> {
    let (topics, prepared) = refresh_metadata(context, &Topics::default()).await?;
    prepared?;
    report_missing(context, &topics);
    Ok(topics)
}

/// Keeps refreshing the metadata.
pub(super) async fn watch(context: Arc<Context>, members: Vec<MemberHandle>, mut topics: Arc<Topics>) {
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
        all_is_well = follow_the_cluster(&context, &members, &mut topics).await;
    }
}

/// Refreshes the metadata once, and tells the members and health what has changed. Returns whether all is well.
async fn follow_the_cluster(context: &Context, members: &[MemberHandle], topics: &mut Arc<Topics>) -> bool {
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
    members.iter().for_each(|member| member.send(MemberEvent::Topics(Arc::clone(topics))));

    for MemberHandle { status, .. } in members {
        // Without an answer, lag is reckoned from the last fetch.
        let ends = context
            .app
            .admin
            .log_ends(&status.partitions_where(|it| it.window_full))
            .await
            .unwrap_or_default();
        *status.log_ends.lock() =
            ends.into_iter().filter_map(|(name, end)| Some((name, end.ok()?.last_stable))).collect();
    }
    prepared.is_ok() && topics.missing.is_empty()
}

/// Returns what there is to read, and whether the topics for failed records are ready.
async fn refresh_metadata(context: &Context, before: &Topics) -> Result<(Topics, Result<(), Error>), Error> {
    let Context { settings, recovery, app: Services { admin, .. }, .. } = context;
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
    let mut described = admin.layouts(&wanted).await?;

    let mut prepared = Ok(());
    let mut may_have_created = false;
    for source in &sources {
        let is_whole = chain(source).iter().all(|name| described.contains_key(name));
        let is_new = !before.found.contains_key(source);
        // Retry topics take their size from the source, so they wait for it unless they only have to be checked.
        let can_prepare = described.contains_key(source) || !context.app.config.creates_topics();
        if can_prepare && (is_new || !is_whole) {
            prepared = prepared.and(recovery.prepare(source, context.ends_with(OnFailure::DeadLetter)).await);
            may_have_created |= !is_whole;
        }
    }
    if may_have_created {
        described = admin.layouts(&wanted).await?;
    }

    let mut topics = Topics::default();
    for (hops, name) in sources.iter().flat_map(|source| chain(source).into_iter().enumerate()) {
        match described.get(&name) {
            Some(layout) => {
                let (id, partitions) = (layout.id, layout.partition_count());
                let absent = settings.partitions.iter().flatten().filter(|fixed| **fixed >= partitions);
                topics
                    .missing
                    .extend(absent.map(|fixed| format!("topic `{name}` has no partition {fixed} yet")));
                topics.found.entry(name).or_insert(FoundTopic { id, partitions, hops });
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
