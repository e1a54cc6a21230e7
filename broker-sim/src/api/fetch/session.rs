//! Applies a fetch session to a request: which partitions to read, and which of them the response must
//! include.

use std::collections::{HashMap, HashSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::EpochEndOffset;
use kafka_protocol::messages::{FetchRequest, TopicName};

use super::PartitionRead;
use crate::api::partition_support::{BY_ID_FROM, known_epoch};
use crate::api::{RequestContext, text};
use crate::broker::{FetchKey, FetchSession, PartitionFetch};
use crate::limits::MAX_TOPIC_NAME_BYTES;

/// The epoch of a full fetch that wants no session.
const FINAL: i32 = -1;
/// The epoch of a full fetch that asks for a new session.
const INITIAL: i32 = 0;

/// The session of a request, with the request's changes applied. A full fetch starts from an empty one.
pub(super) fn resume(request: &FetchRequest, cx: &RequestContext) -> Result<FetchSession, ResponseError> {
    let (sessions, by_topic_id) = (&cx.broker.fetch_sessions, cx.version >= BY_ID_FROM);
    let mut session = if is_full(request) {
        sessions.close(request.session_id);
        FetchSession { id: 0, epoch: request.session_epoch, by_topic_id, partitions: Vec::new() }
    } else {
        sessions.take(request.session_id, request.session_epoch, by_topic_id)?
    };
    merge(&mut session.partitions, request);
    if !is_full(request) && !request.forgotten_topics_data.is_empty() {
        let forgotten = request.forgotten_topics_data.iter().flat_map(|topic| {
            let key =
                |&partition| FetchKey { topic: topic.topic.clone(), topic_id: topic.topic_id, partition };
            topic.partitions.iter().map(key)
        });
        let forgotten: HashSet<_> = forgotten.collect();
        session.partitions.retain(|wanted| !forgotten.contains(&wanted.key));
    }
    Ok(session)
}

/// Adds the request's partitions to the list. A partition that is already listed is updated, and keeps its
/// position.
pub(super) fn merge(partitions: &mut Vec<PartitionFetch>, request: &FetchRequest) {
    let mut positions: HashMap<_, _> = partitions.iter().map(|wanted| wanted.key.clone()).zip(0..).collect();
    for topic in &request.topics {
        // Copy the name. The request's own string would keep the whole request frame in memory for as long as
        // the session lasts.
        let name: TopicName = text(&topic.topic);
        for given in &topic.partitions {
            let key = FetchKey { topic: name.clone(), topic_id: topic.topic_id, partition: given.partition };
            let position = *positions.entry(key.clone()).or_insert(partitions.len());
            let wanted = PartitionFetch {
                key,
                offset: given.fetch_offset,
                max_bytes: given.partition_max_bytes.try_into().unwrap_or(0),
                leader_epoch: known_epoch(given.current_leader_epoch),
                last_fetched_epoch: known_epoch(given.last_fetched_epoch),
                last_sent: partitions.get(position).and_then(|earlier| earlier.last_sent),
            };
            match partitions.get_mut(position) {
                Some(earlier) => *earlier = wanted,
                None => partitions.push(wanted),
            }
        }
    }
}

/// Removes from `parts` the partitions that have nothing new for the client, and caches the session. Returns
/// the session id for the response.
pub(super) fn suspend(
    mut session: FetchSession,
    parts: &mut Vec<PartitionRead>,
    request: &FetchRequest,
    cx: &RequestContext,
) -> i32 {
    let is_emptied = parts.is_empty() && !is_full(request);
    if session.epoch == FINAL
        || is_emptied
        || parts.iter().any(|it| it.wanted.key.topic.len() > MAX_TOPIC_NAME_BYTES)
    {
        return 0;
    }
    // Partitions that returned records move to the end of the session, so that `max_bytes` cannot starve the
    // others.
    let mut served = Vec::new();
    parts.retain_mut(|part| {
        let is_redirected = part.is_redirected();
        let PartitionRead { wanted, data, bytes, .. } = part;
        let last_sent = (data.error_code == 0).then_some((data.high_watermark, data.log_start_offset));
        let has_changed =
            std::mem::replace(&mut wanted.last_sent, last_sent) != last_sent || last_sent.is_none();
        let goes_back = *bytes > 0 && !is_full(request);
        if goes_back { &mut served } else { &mut session.partitions }.push(wanted.clone());
        has_changed || is_redirected || *bytes > 0 || data.diverging_epoch != EpochEndOffset::default()
    });
    session.partitions.extend(served);
    session.epoch = session.epoch.checked_add(1).unwrap_or(1);
    cx.broker.fetch_sessions.keep(session, cx.broker.clock.now_ms())
}

fn is_full(request: &FetchRequest) -> bool {
    matches!(request.session_epoch, FINAL | INITIAL)
}
