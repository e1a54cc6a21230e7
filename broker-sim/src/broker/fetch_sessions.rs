//! Fetch sessions, by which a client names only the partitions that have changed since its last fetch.

use std::collections::HashMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::limits::{MAX_FETCH_SESSIONS, MAX_SESSION_PARTITIONS};

/// As in Kafka, a session that has been unused for this long can be evicted to make room for a new one.
const STALE_AFTER_MS: i64 = 120_000;

/// Identifies a partition in a fetch. The request's version decides whether the topic's name or its id is
/// set, and the other is empty.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct FetchKey {
    pub topic: TopicName,
    pub topic_id: Uuid,
    pub partition: i32,
}

/// The fetch parameters of one partition.
#[derive(Debug, Clone)]
pub(crate) struct PartitionFetch {
    pub key: FetchKey,
    pub offset: i64,
    pub max_bytes: usize,
    pub leader_epoch: Option<i32>,
    pub last_fetched_epoch: Option<i32>,
    /// The high watermark and the log start offset that were last sent to the client in this session.
    pub last_sent: Option<(i64, i64)>,
}

pub(crate) struct FetchSession {
    pub id: i32,
    /// The epoch that the next request must have.
    pub epoch: i32,
    pub by_topic_id: bool,
    /// The partitions, in the order in which they are read.
    pub partitions: Vec<PartitionFetch>,
}

/// The cache of fetch sessions. A request removes its session from the cache, and puts it back when it is
/// done.
#[derive(Default)]
pub(crate) struct FetchSessions(Mutex<SessionCache>);

#[derive(Default)]
struct SessionCache {
    /// The sessions by id, each with the time of its last use.
    sessions: HashMap<i32, (FetchSession, i64)>,
    partitions: usize,
}

impl FetchSessions {
    pub fn take(&self, id: i32, epoch: i32, by_topic_id: bool) -> Result<FetchSession, ResponseError> {
        let mut cache = self.0.lock();
        match cache.sessions.get(&id) {
            Some((session, _)) if session.epoch != epoch => Err(ResponseError::InvalidFetchSessionEpoch),
            Some((session, _)) if session.by_topic_id != by_topic_id => {
                Err(ResponseError::FetchSessionTopicIdError)
            }
            _ => cache.remove(id).ok_or(ResponseError::FetchSessionIdNotFound),
        }
    }

    pub fn close(&self, id: i32) {
        self.0.lock().remove(id);
    }

    /// Caches a session, and returns its id. A session with id 0 gets a new id. Returns 0 if the cache has no
    /// room.
    pub fn keep(&self, mut session: FetchSession, now: i64) -> i32 {
        let mut cache = self.0.lock();
        while cache.sessions.len() >= MAX_FETCH_SESSIONS
            || cache.partitions + session.partitions.len() > MAX_SESSION_PARTITIONS
        {
            match cache.sessions.iter().map(|(&id, &(_, used))| (used, id)).min() {
                Some((used, id)) if now - used >= STALE_AFTER_MS => drop(cache.remove(id)),
                _ => return 0,
            }
        }
        // Ids are random, so that a client with an id from before the broker restarted does not get another
        // client's session.
        while session.id == 0 || cache.sessions.contains_key(&session.id) {
            session.id = (Uuid::new_v4().as_fields().0 >> 1) as i32;
        }
        let id = session.id;
        cache.partitions += session.partitions.len();
        cache.sessions.insert(id, (session, now));
        id
    }
}

impl SessionCache {
    fn remove(&mut self, id: i32) -> Option<FetchSession> {
        let (session, _) = self.sessions.remove(&id)?;
        self.partitions -= session.partitions.len();
        Some(session)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_cache_makes_room_only_by_dropping_a_stale_session() {
        let sessions = FetchSessions::default();
        let open =
            |now| sessions.keep(FetchSession { id: 0, epoch: 1, by_topic_id: true, partitions: vec![] }, now);
        let ids: Vec<_> = (0..MAX_FETCH_SESSIONS as i64).map(open).collect();
        assert_eq!(open(STALE_AFTER_MS - 1), 0);
        assert_ne!(open(STALE_AFTER_MS), 0);
        assert_eq!(sessions.take(ids[0], 1, true).err(), Some(ResponseError::FetchSessionIdNotFound));
        assert!(sessions.take(ids[1], 1, true).is_ok());
    }
}
