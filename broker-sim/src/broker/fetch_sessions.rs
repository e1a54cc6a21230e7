//! Fetch sessions, by which a client names only the partitions that have changed since its last fetch.

use std::collections::HashMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::limits::{MAX_FETCH_SESSIONS, MAX_SESSION_PARTITIONS};

/// A session that has been unused for this long gives way to a new one, as in Kafka.
const STALE_AFTER_MS: i64 = 120_000;

/// A partition of a fetch. The topic goes by name or by id, as the version has it, and the other is empty.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct FetchKey {
    pub topic: TopicName,
    pub topic_id: Uuid,
    pub partition: i32,
}

/// What a client wants of one partition.
#[derive(Debug, Clone)]
pub(crate) struct Wanted {
    pub key: FetchKey,
    pub offset: i64,
    pub max_bytes: usize,
    pub leader_epoch: Option<i32>,
    pub last_fetched_epoch: Option<i32>,
    /// The high watermark and the start offset that the session last told the client.
    pub told: Option<(i64, i64)>,
}

pub(crate) struct FetchSession {
    pub id: i32,
    /// The epoch that the next request must have.
    pub epoch: i32,
    pub by_topic_id: bool,
    /// In the order in which they are read.
    pub partitions: Vec<Wanted>,
}

/// The sessions that are between two requests. A request takes its session out, and puts it back when it is done.
#[derive(Default)]
pub(crate) struct FetchSessions(Mutex<Shelf>);

#[derive(Default)]
struct Shelf {
    /// Each with the time of its last use.
    sessions: HashMap<i32, (FetchSession, i64)>,
    partitions: usize,
}

impl FetchSessions {
    pub fn take(&self, id: i32, epoch: i32, by_topic_id: bool) -> Result<FetchSession, ResponseError> {
        let mut shelf = self.0.lock();
        match shelf.sessions.get(&id) {
            Some((session, _)) if session.epoch != epoch => Err(ResponseError::InvalidFetchSessionEpoch),
            Some((session, _)) if session.by_topic_id != by_topic_id => {
                Err(ResponseError::FetchSessionTopicIdError)
            }
            _ => shelf.remove(id).ok_or(ResponseError::FetchSessionIdNotFound),
        }
    }

    pub fn close(&self, id: i32) {
        self.0.lock().remove(id);
    }

    /// Returns the session's id, which is chosen here if it is 0. Returns 0 if there is no room for it.
    pub fn keep(&self, mut session: FetchSession, now: i64) -> i32 {
        let mut shelf = self.0.lock();
        while shelf.sessions.len() >= MAX_FETCH_SESSIONS
            || shelf.partitions + session.partitions.len() > MAX_SESSION_PARTITIONS
        {
            match shelf.sessions.iter().map(|(&id, &(_, used))| (used, id)).min() {
                Some((used, id)) if now - used >= STALE_AFTER_MS => drop(shelf.remove(id)),
                _ => return 0,
            }
        }
        // At random, so that a client of the broker's last run does not come upon another's session.
        while session.id == 0 || shelf.sessions.contains_key(&session.id) {
            session.id = (Uuid::new_v4().as_fields().0 >> 1) as i32;
        }
        let id = session.id;
        shelf.partitions += session.partitions.len();
        shelf.sessions.insert(id, (session, now));
        id
    }
}

impl Shelf {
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
    fn a_full_shelf_makes_room_only_by_dropping_a_stale_session() {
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
