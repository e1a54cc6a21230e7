//! The clients of one batching producer: which one takes a batch, how many there should be, and when one goes.
//!
//! librdkafka puts one partition in a request, and has at most five requests in flight on a connection. A broker also
//! answers a connection's requests one at a time. So batches for many partitions need several connections, and that
//! means several clients.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::client::{FatalError, MOST_IN_FLIGHT, SharedClient};

const MOST_CLIENTS: usize = 12;

/// Each client has a thread for each broker, so a larger cluster gets fewer clients, but never fewer than two.
const MOST_CONNECTIONS: usize = 24;

/// The pool grows until a connection has no more than this many batches in flight.
const BATCHES_PER_CONNECTION: usize = 3;

/// The pool grows once this many batches have been short of connections, over at least this long.
const CROWDED: (u32, Duration) = (12, Duration::from_millis(50));

/// Batches that are short of connections are counted afresh after this long without one.
const CALM_TIME: Duration = Duration::from_secs(1);

/// A client that has not been needed for this long goes.
const UNNEEDED_TIME: Duration = Duration::from_secs(30);

/// A connection that has had no batch for this long may have been closed.
const IDLE_TIME: Duration = Duration::from_secs(5);

/// A batch that has been in flight for this long is probably being retried.
pub(super) const SLOW_BATCH: Duration = Duration::from_secs(1);

pub(super) type ClientId = u64;

pub(super) struct PooledClient {
    pub(super) id: ClientId,
    pub(super) client: SharedClient,
    /// It takes no more batches, and goes when it has reported those that it has.
    pub(super) is_retired: bool,
    pub(super) has_written: bool,
    pub(super) fatal_error: Option<FatalError>,
    /// Set once one of its batches has timed out.
    pub(super) purge_at: Option<Instant>,
    /// By the broker's id.
    connections: HashMap<i32, ConnectionLoad>,
}

#[derive(Default, Clone, Copy)]
struct ConnectionLoad {
    batches: usize,
    used_at: Option<Instant>,
    /// A batch that waits for a retry is no longer on the connection, so it must not keep others off it.
    has_slow_batch: bool,
}

/// The connection that a batch goes out on.
#[derive(Clone, Copy)]
pub(super) struct Route {
    pub(super) client: ClientId,
    pub(super) leader: i32,
    pub(super) was_idle: bool,
    /// How many clients the batches for this leader called for.
    clients_needed: usize,
}

pub(super) struct ClientPool {
    pub(super) clients: Vec<PooledClient>,
    /// How many clients are being made.
    pub(super) connecting: usize,
    /// 1 until the size of the cluster is known.
    limit: usize,
    wanted: usize,
    next_id: ClientId,
    /// For each leader whose connections were full, how many batches have waited in this round and in the one before.
    waiting: [HashMap<i32, usize>; 2],
    /// How many batches have been short of connections lately, and when the first and the last was confirmed.
    crowded: Option<(u32, Instant, Instant)>,
    /// The most clients that have been needed since the time given.
    peak: (usize, Instant),
}

impl PooledClient {
    pub(super) fn batches(&self) -> usize {
        self.connections.values().map(|connection| connection.batches).sum()
    }

    fn load(&self, leader: i32) -> ConnectionLoad {
        self.connections.get(&leader).copied().unwrap_or_default()
    }
}

impl ClientPool {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            clients: Vec::new(),
            connecting: 0,
            limit: 1,
            wanted: 1,
            next_id: 0,
            waiting: Default::default(),
            crowded: None,
            peak: (1, now),
        }
    }

    pub(super) fn add(&mut self, client: SharedClient) {
        let (is_retired, has_written, fatal_error, purge_at, connections) = Default::default();
        self.clients.push(PooledClient {
            id: self.next_id,
            client,
            is_retired,
            has_written,
            fatal_error,
            purge_at,
            connections,
        });
        self.next_id += 1;
    }

    pub(super) fn allow_growth(&mut self, brokers: usize) {
        self.limit = (MOST_CONNECTIONS / brokers.max(1)).clamp(2, MOST_CLIENTS);
    }

    pub(super) fn active(&self) -> impl Iterator<Item = &PooledClient> {
        self.clients.iter().filter(|client| !client.is_retired)
    }

    pub(super) fn get(&mut self, id: ClientId) -> &mut PooledClient {
        self.clients.iter_mut().find(|client| client.id == id).expect("a client stays while it has batches")
    }

    /// Begins a round in which each partition that has a batch to send asks for a route, the longest waiting first.
    pub(super) fn begin_round(&mut self) {
        self.waiting.swap(0, 1);
        self.waiting[0].clear();
    }

    /// The connection to `leader` with the fewest batches in flight, unless it is full. librdkafka would take more
    /// batches, but then serves some partitions far more often than others.
    pub(super) fn route(&mut self, leader: i32, now: Instant) -> Option<Route> {
        if let Some(waiting) = self.waiting[0].get_mut(&leader) {
            *waiting += 1;
            return None;
        }
        let client = self.active().min_by_key(|client| client.load(leader).batches)?;
        let (id, load) = (client.id, client.load(leader));
        // One more than the limit waits in the client as a finished request, and goes out without delay.
        if load.batches > MOST_IN_FLIGHT && !load.has_slow_batch {
            self.waiting[0].insert(leader, 1);
            return None;
        }
        let in_flight: usize = self.active().map(|client| client.load(leader).batches).sum();
        let batches = in_flight + self.waiting[1].get(&leader).unwrap_or(&1);
        Some(Route {
            client: id,
            leader,
            was_idle: load.used_at.is_none_or(|at| now - at >= IDLE_TIME),
            clients_needed: batches.div_ceil(BATCHES_PER_CONNECTION),
        })
    }

    /// Takes the routes of all the batches that have been in flight for [`SLOW_BATCH`].
    pub(super) fn set_slow(&mut self, routes: impl Iterator<Item = Route>) {
        let connections = self.clients.iter_mut().flat_map(|client| client.connections.values_mut());
        connections.for_each(|connection| connection.has_slow_batch = false);
        for route in routes {
            self.get(route.client).connections.entry(route.leader).or_default().has_slow_batch = true;
        }
    }

    pub(super) fn begin_batch(&mut self, route: Route, now: Instant) -> SharedClient {
        let client = self.get(route.client);
        let connection = client.connections.entry(route.leader).or_default();
        (connection.batches, connection.used_at) = (connection.batches + 1, Some(now));
        client.client.clone()
    }

    pub(super) fn end_batch(&mut self, route: Route, is_written: bool) {
        let client = self.get(route.client);
        client.is_retired |= !is_written;
        client.has_written |= is_written;
        client.connections.entry(route.leader).or_default().batches -= 1;
    }

    /// Notes a batch that was written while more records came for its partition. Only such batches make the pool grow,
    /// since more clients would be too late for a burst, and are no help in an outage.
    pub(super) fn note_load(&mut self, route: Route, now: Instant) {
        let needed = route.clients_needed.min(self.limit);
        self.peak.0 = self.peak.0.max(needed);
        if needed > self.wanted {
            let recent = self.crowded.filter(|(_, _, last)| now - *last < CALM_TIME);
            let (count, first, _) = recent.unwrap_or((0, now, now));
            self.crowded = Some((count + 1, first, now));
            if count >= CROWDED.0 && now - first >= CROWDED.1 {
                (self.wanted, self.crowded) = (needed, None);
            }
        }
    }

    /// Has the pool get by with the clients that it has, after one more could not be made.
    pub(super) fn stop_growing(&mut self) {
        self.wanted = self.active().count().max(1);
    }

    /// How many more clients should be made. Those that are retired may be as many again as the rest.
    pub(super) fn shortage(&self) -> usize {
        let room = (2 * self.limit).saturating_sub(self.clients.len());
        self.wanted.saturating_sub(self.active().count()).min(room).saturating_sub(self.connecting)
    }

    /// Retires the clients that are no longer needed, and takes out those that are retired and have no batch.
    pub(super) fn remove_unneeded(&mut self, now: Instant) -> Vec<SharedClient> {
        if now - self.peak.1 >= UNNEEDED_TIME {
            self.wanted = self.wanted.min(self.peak.0);
            self.peak = (1, now);
        }
        let active = self.clients.iter_mut().filter(|client| !client.is_retired);
        active.skip(self.wanted).for_each(|client| client.is_retired = true);
        self.clients.extract_if(.., |it| it.is_retired && it.batches() == 0).map(|it| it.client).collect()
    }
}
