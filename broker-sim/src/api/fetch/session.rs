//! Which partitions a fetch is for, and which of them its reply need mention.

use std::collections::{HashMap, HashSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::EpochEndOffset;
use kafka_protocol::messages::{FetchRequest, TopicName};

use super::Part;
use crate::api::partition_support::{BY_ID_FROM, known_epoch};
use crate::api::{Call, text};
use crate::broker::{FetchKey, FetchSession, Wanted};
use crate::limits::MAX_TOPIC_NAME_BYTES;

/// The epoch of a full fetch that wants no session.
const FINAL: i32 = -1;
/// The epoch of a full fetch that asks for one.
const INITIAL: i32 = 0;

/// The session of a request, with the request's changes applied. A full fetch starts from an empty one.
pub(super) fn resume(request: &FetchRequest, call: &Call) -> Result<FetchSession, ResponseError> {
    let (sessions, by_topic_id) = (&call.broker.fetch_sessions, call.version >= BY_ID_FROM);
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

/// Adds the request's partitions. One that is there already keeps its place.
pub(super) fn merge(partitions: &mut Vec<Wanted>, request: &FetchRequest) {
    let mut places: HashMap<_, _> = partitions.iter().map(|wanted| wanted.key.clone()).zip(0..).collect();
    for topic in &request.topics {
        // A copy, since the name in the request would keep its whole frame in the session.
        let name: TopicName = text(&topic.topic);
        for given in &topic.partitions {
            let key = FetchKey { topic: name.clone(), topic_id: topic.topic_id, partition: given.partition };
            let place = *places.entry(key.clone()).or_insert(partitions.len());
            let wanted = Wanted {
                key,
                offset: given.fetch_offset,
                max_bytes: given.partition_max_bytes.try_into().unwrap_or(0),
                leader_epoch: known_epoch(given.current_leader_epoch),
                last_fetched_epoch: known_epoch(given.last_fetched_epoch),
                told: partitions.get(place).and_then(|earlier| earlier.told),
            };
            match partitions.get_mut(place) {
                Some(earlier) => *earlier = wanted,
                None => partitions.push(wanted),
            }
        }
    }
}

/// Leaves in `parts` only what is news to the client, and keeps the session. Returns the id for the reply.
pub(super) fn suspend(
    mut session: FetchSession,
    parts: &mut Vec<Part>,
    request: &FetchRequest,
    call: &Call,
) -> i32 {
    let is_emptied = parts.is_empty() && !is_full(request);
    if session.epoch == FINAL
        || is_emptied
        || parts.iter().any(|it| it.wanted.key.topic.len() > MAX_TOPIC_NAME_BYTES)
    {
        return 0;
    }
    // Those that got records go to the back, so that a limit on bytes starves none.
    let mut served = Vec::new();
    parts.retain_mut(|part| {
        let is_redirected = part.is_redirected();
        let Part { wanted, data, bytes, .. } = part;
        let told = (data.error_code == 0).then_some((data.high_watermark, data.log_start_offset));
        let has_changed = std::mem::replace(&mut wanted.told, told) != told || told.is_none();
        let goes_back = *bytes > 0 && !is_full(request);
        if goes_back { &mut served } else { &mut session.partitions }.push(wanted.clone());
        has_changed || is_redirected || *bytes > 0 || data.diverging_epoch != EpochEndOffset::default()
    });
    session.partitions.extend(served);
    session.epoch = session.epoch.checked_add(1).unwrap_or(1);
    call.broker.fetch_sessions.keep(session, call.broker.clock.now_ms())
}

fn is_full(request: &FetchRequest) -> bool {
    matches!(request.session_epoch, FINAL | INITIAL)
}
