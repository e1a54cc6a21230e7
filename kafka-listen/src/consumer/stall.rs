//! Notices a listener that makes no progress, whatever the reason, and names the likeliest cause.
//!
//! librdkafka retries most failures in silence, so this does not go by errors. A partition is well while its position
//! moves, it has unsettled records (for which there is the report of stuck records), or its leader says that the log
//! ends at its position. A member is well while it holds partitions, or its group has given it none.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::beat::next_beat;
use super::partition::summary;
use super::report::{Activity, MemberStatus};
use crate::admin::LogEnd;
use crate::dispatch::context::Context;
use crate::health::ProblemKind;
use crate::record::TopicPartition;

const LOOK_INTERVAL: Duration = Duration::from_secs(5);

/// A poll thread reports at least once a second.
const REPORT_OVERDUE: Duration = Duration::from_secs(3);

/// Since when a member or a partition has not been seen to be well.
#[derive(Clone, Copy)]
struct StallClock {
    well_at: Instant,
    /// One look is not enough, since it can fall between a record's arrival and its fetch.
    failed_looks: u32,
}

impl StallClock {
    fn new(now: Instant) -> Self {
        Self { well_at: now, failed_looks: 0 }
    }

    /// Notes a failed look, and says whether that makes a stall.
    fn fail(&mut self, patience: Duration) -> bool {
        self.failed_looks = self.failed_looks.saturating_add(1);
        self.failed_looks > 1 && self.well_at.elapsed() >= patience
    }
}

/// What is known of one member from earlier looks.
struct StallWatcher {
    index: usize,
    clock: StallClock,
    /// Its partitions that have no unsettled records, with their positions.
    idle: BTreeMap<TopicPartition, (i64, StallClock)>,
}

/// Keeps looking at member number `index`.
pub(super) async fn watch(context: Arc<Context>, status: Arc<MemberStatus>, index: usize) {
    let mut watcher = StallWatcher { index, clock: StallClock::new(Instant::now()), idle: BTreeMap::new() };
    let interval = LOOK_INTERVAL.min(context.patience() / 4);
    loop {
        let now = Instant::now();
        tokio::time::sleep(next_beat(now, interval) - now).await;
        watcher.look(&context, &status).await;
    }
}

impl StallWatcher {
    async fn look(&mut self, context: &Context, status: &MemberStatus) {
        let (now, patience) = (Instant::now(), context.patience());
        let Activity { reported_at, awaits_group, errors } = status.activity.lock().clone();

        let mut causes = Vec::new();
        if now - reported_at > REPORT_OVERDUE {
            causes.extend(self.clock.fail(patience).then(|| "its poll thread is blocked".to_owned()));
        } else if awaits_group {
            if self.clock.fail(patience) {
                causes.push(format!("it has no partitions, because {}", cause_in_group(context).await));
            }
        } else {
            let idle = status
                .partitions
                .lock()
                .iter()
                .filter(|held| held.unsettled == 0)
                .map(|held| {
                    let name = TopicPartition::new(&held.topic, held.partition);
                    let known = self.idle.remove(&name).filter(|(position, _)| *position == held.position);
                    (name, known.unwrap_or((held.position, StallClock::new(now))))
                })
                .collect();
            self.idle = idle;
            causes = self.causes_in_partitions(context, now).await;
            // If the member goes on to lose partitions that had stalled, the stall goes on.
            let failing = self.idle.values().map(|(_, clock)| *clock).filter(|clock| clock.failed_looks > 0);
            self.clock = failing.min_by_key(|clock| clock.well_at).unwrap_or(StallClock::new(now));
        }

        let subject = self.index.to_string();
        if causes.is_empty() {
            return context.problems.withdraw(ProblemKind::Stalled, &subject);
        }
        let recent = errors.iter().filter(|(at, _)| *at >= self.clock.well_at);
        causes.extend(recent.map(|(_, error)| format!("librdkafka reported: {error}")));
        let message =
            format!("no progress for over {}: {}", humantime::format_duration(patience), causes.join("; "));
        context.problems.raise(ProblemKind::Stalled, &subject, message);
    }

    /// Asks the leaders of the partitions that have been idle for long. Returns a sentence for each cause of a stall.
    async fn causes_in_partitions(&mut self, context: &Context, now: Instant) -> Vec<String> {
        let patience = context.patience();
        let quiet = self.idle.iter().filter(|(_, (_, clock))| now - clock.well_at >= patience / 2);
        let names: Vec<TopicPartition> = quiet.map(|(name, _)| name.clone()).collect();
        let ends = context.app.admin.log_ends(&names).await;

        let mut stalled = BTreeMap::<String, Vec<TopicPartition>>::new();
        for name in names {
            let (position, clock) = self.idle.get_mut(&name).expect("the names are its keys");
            let cause = match ends.as_ref().map(|ends| &ends[&name]) {
                Ok(Ok(end)) => cause_in_log(*position, *end),
                Ok(Err(reason)) => Some(reason.to_string()),
                Err(error) => Some(error.to_string()),
            };
            match cause {
                None => *clock = StallClock::new(now),
                Some(cause) if clock.fail(patience) => stalled.entry(cause).or_default().push(name),
                Some(_) => {}
            }
        }
        stalled.into_iter().map(|(cause, names)| format!("{}: {cause}", summary(&names))).collect()
    }
}

/// Why nothing is read from `position` on, unless that is the end of the log.
fn cause_in_log(position: i64, LogEnd { high_watermark, last_stable }: LogEnd) -> Option<String> {
    if position == high_watermark {
        None
    } else if position == last_stable {
        Some(format!("an open transaction holds back the records from offset {position}"))
    } else {
        Some("the leader has records for it, but fetches bring no records".to_owned())
    }
}

async fn cause_in_group(context: &Context) -> String {
    let group = &context.settings.group;
    let new_protocol = context.settings.consumer_properties(0).get("group.protocol") == Some("consumer");
    match context.app.admin.group_state(group).await {
        Err(error) => format!(
            "group `{group}` has no coordinator that answers ({error}); a new cluster has none while it has fewer \
             brokers than `offsets.topic.replication.factor`"
        ),
        Ok((state, members)) if members > 0 && state != "Stable" => format!(
            "group `{group}` is rebalancing, and waits for each of its {members} members until that one joins or \
             its session ends"
        ),
        Ok(_) if new_protocol => format!(
            "group `{group}` has not admitted it; the broker may lack `group.protocol=consumer`, which came with \
             Kafka 4.0"
        ),
        Ok(_) => format!("group `{group}` has not admitted it"),
    }
}
