//! Decides when each batch is sent, and what becomes of its records. It does no I/O, and is told the time.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::batch::{Batch, BatchState, InvalidSearch};
use super::client::{BatchReport, Delivery, FatalError, Leaders, NO_LEADER, SharedClient};
use super::pool::{ClientId, ClientPool, Route, SLOW_BATCH};
use super::topic::TopicQueue;
use crate::client::producer::{Outgoing, SendToken};
use crate::config::{BatchSettings, check_topic_name};
use crate::error::SendError;
use crate::record::TopicName;

/// How often timeouts are checked while records are unreported.
const TIMEOUT_CHECK: Duration = Duration::from_millis(100);

/// How often a client that has failed is purged, since a batch can come back to its queue for a retry.
const PURGE_INTERVAL: Duration = Duration::from_millis(10);

/// A client can only be purged whole. So when one of its batches times out, the others get this long to finish.
const PURGE_GRACE: Duration = Duration::from_secs(1);

/// The least time between two replacements, for an error that every new client meets. Sends fail meanwhile.
const REPLACEMENT_GAP: Duration = Duration::from_secs(1);

/// A topic's index in the accumulator, and a partition's number.
type QueueId = (usize, usize);

pub(super) struct Accumulator<T> {
    settings: BatchSettings,
    topics: Vec<TopicQueue<T>>,
    index: HashMap<TopicName, usize>,
    /// The topic of the last send, which is most often that of the next.
    last_topic: usize,
    /// How many records are queued or in flight.
    unfinished: usize,
    /// The partitions that have records queued and no batch in flight.
    listed: Vec<QueueId>,
    in_flight: HashMap<u64, SentBatch<T>>,
    next_batch_id: u64,
    pub(super) pool: ClientPool,
    /// The batches whose records have their results, in the order in which they must be reported.
    pub(super) finished: VecDeque<FinishedBatch<T>>,
    /// When [`next_work`](Self::next_work) should be called again.
    pub(super) due: Instant,
    /// When the topics and the batches in flight are next looked through.
    review_at: Instant,
    refresh_at: Instant,
    is_looking_up: bool,
    /// The records that were made by then do not linger.
    flushed_at: Option<Instant>,
    is_purged: bool,
    /// Why no client can be had, and until when sends fail for that.
    broken: Option<(String, Instant)>,
}

struct SentBatch<T> {
    queue: QueueId,
    route: Route,
    sent_at: Instant,
    batch: Arc<Batch<T>>,
}

/// The partition and where each record was written, or the error of all the records.
type BatchResult = Result<(i32, Vec<Delivery>), SendError>;

pub(super) struct FinishedBatch<T> {
    pub(super) topic: TopicName,
    pub(super) batch: Batch<T>,
    pub(super) result: BatchResult,
}

/// A batch that is to be given to a client. It must be dropped before the batch's report is passed on.
pub(super) struct ReadyBatch<T> {
    pub(super) client: SharedClient,
    pub(super) id: u64,
    pub(super) topic: TopicName,
    pub(super) partition: i32,
    pub(super) is_first_in_a_while: bool,
    pub(super) batch: Arc<Batch<T>>,
}

pub(super) struct LeaderLookup {
    pub(super) client_id: ClientId,
    pub(super) client: SharedClient,
    pub(super) topics: Vec<TopicName>,
    asked_at: Instant,
}

/// The calls that are to be made on clients, most of which block.
pub(super) struct ClientWork<T> {
    pub(super) batches: Vec<ReadyBatch<T>>,
    pub(super) lookup: Option<LeaderLookup>,
    /// How many clients to make, and the topics that they should know of before they are used.
    pub(super) new_clients: (usize, Vec<TopicName>),
    /// Each with whether its batches on the wire go too.
    pub(super) to_purge: Vec<(SharedClient, bool)>,
    pub(super) to_drop: Vec<SharedClient>,
}

impl<T: SendToken> Accumulator<T> {
    pub(super) fn new(settings: BatchSettings, now: Instant) -> Self {
        Self {
            refresh_at: now + settings.refresh_interval,
            settings,
            topics: Vec::new(),
            index: HashMap::new(),
            last_topic: 0,
            unfinished: 0,
            listed: Vec::new(),
            in_flight: HashMap::new(),
            next_batch_id: 0,
            pool: ClientPool::new(now),
            finished: VecDeque::new(),
            due: now,
            review_at: now,
            is_looking_up: false,
            flushed_at: None,
            is_purged: false,
            broken: None,
        }
    }

    /// Queues a record. Returns it as a batch of its own if it can go at once, which does not block.
    #[inline]
    pub(super) fn add(
        &mut self,
        record: &Outgoing<'_>,
        token: Arc<T>,
        now: Instant,
    ) -> Result<Option<ReadyBatch<T>>, SendError> {
        if let Some((reason, _)) = self.broken.as_ref().filter(|(_, until)| now < *until) {
            return Err(failed(&record.topic.into(), reason, false));
        }
        if self.topics.get(self.last_topic).is_none_or(|topic| topic.name != record.topic) {
            self.last_topic = self.open(record.topic, now)?;
        }
        let topic = &mut self.topics[self.last_topic];
        let partition = topic.add(record, token, &self.settings, now)?;
        topic.unreported += 1;
        self.unfinished += 1;
        let Some(partition) = partition else {
            if topic.unplaced.len() == 1 {
                self.review_now(now);
            }
            return Ok(None);
        };
        let (id, queue) = ((self.last_topic, partition), &topic.partitions[partition]);
        if queue.sent_at.is_some() || (queue.is_listed && self.settings.linger.is_zero()) {
            return Ok(None);
        }
        let (is_alone, ready_at) = (self.listed.is_empty(), self.ready_at(id));
        let batch = if is_alone && ready_at <= now { self.start_batch(id, now) } else { None };
        if batch.is_none() {
            self.list(id);
            self.advance_due(ready_at);
        }
        Ok(batch)
    }

    pub(super) fn note_reported(&mut self, topic: &TopicName, records: u64) {
        self.topics[self.index[topic]].unreported -= records;
    }

    pub(super) fn unreported(&self) -> BTreeMap<TopicName, u64> {
        let busy = self.topics.iter().filter(|topic| topic.unreported > 0);
        busy.map(|topic| (topic.name.clone(), topic.unreported)).collect()
    }

    pub(super) fn has_records(&self) -> bool {
        self.unfinished > 0
    }

    pub(super) fn flush(&mut self, now: Instant) {
        self.flushed_at = Some(now);
    }

    /// Fails every record, now and from now on.
    pub(super) fn purge(&mut self, now: Instant) {
        self.is_purged = true;
        self.review_now(now);
    }

    /// Does what is due, and returns the calls that this takes.
    pub(super) fn next_work(&mut self, now: Instant) -> ClientWork<T> {
        self.due = now + self.settings.refresh_interval;
        self.pool.begin_round();
        let batches =
            std::mem::take(&mut self.listed).into_iter().filter_map(|id| self.serve(id, now)).collect();
        let (lookup, new_clients, to_purge, to_drop) = Default::default();
        let mut work = ClientWork { batches, lookup, new_clients, to_purge, to_drop };
        if now >= self.review_at {
            self.review_at = self.refresh_at.min(now + TIMEOUT_CHECK);
            work.lookup = self.review_topics(now);
            work.to_purge = self.review_clients(now);
            work.to_drop = self.pool.remove_unneeded(now);
        }
        if self.has_records() {
            self.advance_due(self.review_at);
            let shortage = self.pool.shortage();
            if shortage > 0 && !self.is_purged && self.broken.as_ref().is_none_or(|(_, until)| now >= *until)
            {
                self.pool.connecting += shortage;
                let busy =
                    self.topics.iter().filter(|topic| topic.unreported > 0 && topic.partition_count > 0);
                work.new_clients = (shortage, busy.map(|topic| topic.name.clone()).collect());
            }
        }
        work
    }

    /// Takes a client that has connected, or the reason why none could be made, or `None` if it was given up.
    pub(super) fn connected(&mut self, made: Option<Result<SharedClient, String>>, now: Instant) {
        self.pool.connecting -= 1;
        match made {
            Some(Ok(client)) => self.pool.add(client),
            Some(Err(reason)) => self.note_unusable(format!("no producer can be made: {reason}"), now),
            None => {}
        }
        self.review_now(now);
    }

    pub(super) fn note_fatal_error(&mut self, id: ClientId, error: FatalError, now: Instant) {
        let client = self.pool.get(id);
        (client.is_retired, client.fatal_error) = (true, Some(error.clone()));
        if !error.is_for_a_batch && !client.has_written {
            self.note_unusable(format!("the producer failed: {}", error.reason), now);
        }
        self.review_now(now);
    }

    pub(super) fn looked_up(&mut self, lookup: &LeaderLookup, leaders: Option<Leaders>, now: Instant) {
        self.is_looking_up = false;
        if let Some(leaders) = &leaders {
            self.pool.allow_growth(leaders.brokers);
        }
        let mut found: HashMap<_, _> = leaders.into_iter().flat_map(|leaders| leaders.topics).collect();
        for name in &lookup.topics {
            let at = self.index[name];
            let topic = &mut self.topics[at];
            let count = topic.partition_count;
            if let Some(error) = topic.update(found.remove(name), lookup.asked_at, &self.settings, now) {
                self.fail_topic(at, &error);
            } else if topic.partition_count > 0 {
                if count != 0 && count != topic.partition_count {
                    // The other clients would refuse the partitions that they have not heard of.
                    self.pool.clients.iter_mut().for_each(|it| it.is_retired |= it.id != lookup.client_id);
                }
                self.place(at);
            }
        }
        self.review_now(now);
    }

    pub(super) fn take_report(&mut self, BatchReport { id, deliveries }: BatchReport, now: Instant) {
        let SentBatch { queue, route, batch, .. } =
            self.in_flight.remove(&id).expect("a batch gets one report");
        let mut batch = Arc::into_inner(batch).expect("the batch has been sent");
        let is_written =
            !deliveries.is_empty() && deliveries.iter().all(|it| matches!(it, Delivery::Written { .. }));
        self.pool.end_batch(route, is_written);
        let mut again = Vec::new();
        if is_written {
            if !self.topics[queue.0].partitions[queue.1].batches.is_empty() {
                self.pool.note_load(route, now);
            }
            self.topics[queue.0].note_written(batch.first_size());
            self.finish(queue.0, batch.take(deliveries.len()), Ok((queue.1 as i32, deliveries)));
        } else if batch.search != Some(InvalidSearch::Over)
            && deliveries.len() > 1
            && deliveries.iter().all(|it| matches!(it, Delivery::Invalid(_)))
        {
            batch.search = Some(InvalidSearch::Ongoing);
            again.push(batch.take(batch.len() / 2));
        } else {
            // A run of records with the same fate stays together.
            for run in deliveries.chunk_by(|a, b| std::mem::discriminant(a) == std::mem::discriminant(b)) {
                let mut part = batch.take(run.len());
                part.state = self.judge(&part, &run[0], queue, route, now);
                again.push(part);
            }
            self.topics[queue.0].want_lookup();
            self.review_now(now);
        }
        again.extend(Some(batch).filter(|unsent| !unsent.is_empty()));
        let partition = &mut self.topics[queue.0].partitions[queue.1];
        partition.sent_at = None;
        again.into_iter().rev().for_each(|batch| partition.batches.push_front(batch));
        self.list(queue);
    }

    /// Decides about records that a client has not written.
    fn judge(
        &mut self,
        part: &Batch<T>,
        delivery: &Delivery,
        (at, partition): QueueId,
        route: Route,
        now: Instant,
    ) -> BatchState {
        let topic = &mut self.topics[at];
        match delivery {
            Delivery::Unwritten => BatchState::Unsent,
            Delivery::Purged { possibly_written: false } => {
                BatchState::InDoubt { leader: route.leader, since: now }
            }
            Delivery::TooLarge if part.len() > 1 => {
                topic.halve_batches(part.size(), now);
                BatchState::Unsent
            }
            Delivery::TooLarge => {
                let error = SendError::over_topic_limit(topic.name.clone(), part.first_token().size());
                // A longer record may compress to less.
                if !self.settings.is_compressed {
                    topic.remember_refusal(part.size(), error.clone(), now);
                }
                BatchState::Failed(error)
            }
            Delivery::Invalid(error) => {
                let searches = topic.partitions[partition].batches.iter_mut().flat_map(|it| &mut it.search);
                searches.for_each(|search| *search = InvalidSearch::Over);
                BatchState::Failed((**error).clone())
            }
            Delivery::Failed(error) => BatchState::Failed((**error).clone()),
            Delivery::Forbidden(error) => {
                topic.remember_refusal(0, (**error).clone(), now);
                BatchState::Failed((**error).clone())
            }
            // Another client has another producer id, so the broker would not know these records if they came again.
            Delivery::Purged { possibly_written: true } | Delivery::Written { .. } => {
                let name = topic.name.clone();
                let fatal = self.pool.get(route.client).fatal_error.clone();
                BatchState::Failed(match fatal {
                    _ if self.has_expired(part.made_at(), now) => self.expiry_error(&name, true),
                    Some(error) if !error.is_for_a_batch => {
                        failed(&name, &format!("the producer failed: {}", error.reason), true)
                    }
                    _ => failed(
                        &name,
                        "its reply was still missing when the producer had to be replaced",
                        true,
                    ),
                })
            }
        }
    }

    /// Fails what has to fail at the front of a partition's queue, and starts the next batch if it can go.
    fn serve(&mut self, id: QueueId, now: Instant) -> Option<ReadyBatch<T>> {
        self.topics[id.0].partitions[id.1].is_listed = false;
        loop {
            let topic = &self.topics[id.0];
            let first = topic.partitions[id.1].batches.front()?;
            let is_in_doubt = matches!(first.state, BatchState::InDoubt { .. });
            let (count, error) = if let BatchState::Failed(error) = &first.state {
                (first.len(), error.clone())
            } else if self.has_expired(first.made_at(), now) {
                (
                    first.count_made(|at| self.has_expired(at, now)),
                    self.expiry_error(&topic.name, is_in_doubt),
                )
            } else if let Some(error) = topic.recent_refusal(first.first_size(), first.first_token(), now)
                && !is_in_doubt
            {
                (1, error)
            } else {
                break;
            };
            let batch = self.topics[id.0].partitions[id.1].take(count);
            self.finish(id.0, batch, Err(error));
        }
        let ready_at = self.ready_at(id);
        let batch = if ready_at <= now { self.start_batch(id, now) } else { None };
        if batch.is_none() {
            self.list(id);
            if ready_at > now {
                self.advance_due(ready_at);
            }
        }
        batch
    }

    /// When the first batch of a partition has lingered enough.
    #[inline]
    fn ready_at(&self, (topic, partition): QueueId) -> Instant {
        let batches = &self.topics[topic].partitions[partition].batches;
        let (first, settings) = (&batches[0], &self.settings);
        let is_full =
            batches.len() > 1 || first.size() >= settings.full_bytes || first.len() >= settings.most_records;
        let is_flushed = self.flushed_at.is_some_and(|at| first.made_at() <= at);
        if is_full || is_flushed { first.made_at() } else { first.made_at() + settings.linger }
    }

    fn start_batch(&mut self, id: QueueId, now: Instant) -> Option<ReadyBatch<T>> {
        let topic = &mut self.topics[id.0];
        let limit = topic.batch_limit(now);
        let queue = &mut topic.partitions[id.1];
        if topic.partition_count == 0
            || queue.leader == NO_LEADER
            || !matches!(queue.batches[0].state, BatchState::Unsent)
        {
            if topic.lookup_at.is_none() && !self.is_looking_up {
                topic.want_lookup();
                self.review_now(now);
            }
            return None;
        }
        let route = self.pool.route(queue.leader, now)?;
        let batch = Arc::new(queue.take(queue.batches[0].count_within(limit)));
        queue.sent_at = Some(now);
        self.next_batch_id += 1;
        self.in_flight.insert(
            self.next_batch_id,
            SentBatch { queue: id, route, sent_at: now, batch: Arc::clone(&batch) },
        );
        let (client, topic) = (self.pool.begin_batch(route, now), topic.name.clone());
        Some(ReadyBatch {
            client,
            id: self.next_batch_id,
            topic,
            partition: id.1 as i32,
            is_first_in_a_while: route.was_idle,
            batch,
        })
    }

    /// Fails the records that have waited too long for metadata, and returns the lookup that is due, if any.
    fn review_topics(&mut self, now: Instant) -> Option<LeaderLookup> {
        let must_refresh = now >= self.refresh_at;
        if must_refresh {
            self.refresh_at = now + self.settings.refresh_interval;
        }
        let client = self.pool.active().next().filter(|_| !self.is_looking_up && !self.is_purged);
        let mut lookup = client.map(|it| LeaderLookup {
            client_id: it.id,
            client: it.client.clone(),
            topics: Vec::new(),
            asked_at: now,
        });
        for at in 0..self.topics.len() {
            let expired = self.topics[at].unplaced.count_made(|made_at| self.has_expired(made_at, now));
            if expired > 0 {
                let batch = self.topics[at].unplaced.take(expired);
                self.finish(at, batch, Err(self.expiry_error(&self.topics[at].name, false)));
            }
            let topic = &mut self.topics[at];
            let is_wanted = if topic.partition_count > 0 {
                must_refresh
            } else {
                !topic.unplaced.is_empty() && !self.is_looking_up
            };
            if is_wanted {
                topic.want_lookup();
            }
            match (topic.lookup_at, &mut lookup) {
                (Some(due), Some(lookup)) if due <= now => {
                    topic.lookup_at = None;
                    lookup.topics.push(topic.name.clone());
                }
                (Some(due), Some(_)) => self.review_at = self.review_at.min(due),
                _ => {}
            }
        }
        let lookup = lookup.filter(|lookup| !lookup.topics.is_empty())?;
        self.is_looking_up = true;
        Some(lookup)
    }

    /// Returns the clients that must be purged, because they have failed or a batch of theirs has timed out.
    fn review_clients(&mut self, now: Instant) -> Vec<(SharedClient, bool)> {
        let slow = self.in_flight.values().filter(|sent| now - sent.sent_at >= SLOW_BATCH);
        self.pool.set_slow(slow.map(|sent| sent.route));
        let mut expired: HashMap<ClientId, usize> = HashMap::new();
        for sent in self.in_flight.values().filter(|sent| self.has_expired(sent.batch.made_at(), now)) {
            *expired.entry(sent.route.client).or_default() += 1;
        }
        let mut to_purge = Vec::new();
        for client in self.pool.clients.iter_mut().filter(|client| client.batches() > 0) {
            let expired = expired.get(&client.id).copied().unwrap_or(0);
            client.is_retired |= expired > 0;
            let is_overdue = expired > 0 && now >= *client.purge_at.get_or_insert(now + PURGE_GRACE);
            let has_timed_out = is_overdue || expired == client.batches();
            if has_timed_out || client.fatal_error.is_some() {
                to_purge.push((client.client.clone(), has_timed_out));
                self.review_at = self.review_at.min(now + PURGE_INTERVAL);
            }
        }
        to_purge
    }

    /// Gives the records that have waited for a topic's metadata their partitions.
    fn place(&mut self, at: usize) {
        let (name, unplaced) = (self.topics[at].name.clone(), std::mem::take(&mut self.topics[at].unplaced));
        for (record, token, made_at) in unplaced.iter(&name) {
            match self.topics[at].add(&record, Arc::clone(token), &self.settings, made_at) {
                Ok(partition) => self.list((at, partition.expect("the topic is known"))),
                Err(error) => {
                    let mut batch = Batch::default();
                    batch.push(&record, 0, Arc::clone(token), made_at);
                    self.finish(at, batch, Err(error));
                }
            }
        }
    }

    /// Unless another client works, fails the queued records, and for a while the new ones too.
    fn note_unusable(&mut self, reason: String, now: Instant) {
        self.pool.stop_growing();
        if self.pool.active().next().is_none() {
            (0..self.topics.len())
                .for_each(|at| self.fail_topic(at, &failed(&self.topics[at].name, &reason, false)));
            let last_replaced_at = self.broken.as_ref().map(|(_, at)| *at);
            self.broken = Some((reason, last_replaced_at.map_or(now, |at| now.max(at + REPLACEMENT_GAP))));
        }
    }

    /// Fails the records of a topic that are not in flight.
    fn fail_topic(&mut self, at: usize, error: &SendError) {
        self.topics[at].partitions.iter_mut().for_each(|queue| queue.fail_all(error));
        let unplaced = std::mem::take(&mut self.topics[at].unplaced);
        if !unplaced.is_empty() {
            self.finish(at, unplaced, Err(error.clone()));
        }
    }

    fn finish(&mut self, at: usize, batch: Batch<T>, result: BatchResult) {
        self.unfinished -= batch.len();
        self.finished.push_back(FinishedBatch { topic: self.topics[at].name.clone(), batch, result });
    }

    fn has_expired(&self, made_at: Instant, now: Instant) -> bool {
        self.is_purged || now.duration_since(made_at) >= self.settings.delivery_timeout
    }

    fn expiry_error(&self, topic: &TopicName, possibly_written: bool) -> SendError {
        match self.is_purged {
            true => failed(topic, "the template was closed before a broker confirmed it", possibly_written),
            false => SendError::TimedOut { topic: topic.clone(), possibly_written },
        }
    }

    fn list(&mut self, id: QueueId) {
        let queue = &mut self.topics[id.0].partitions[id.1];
        if !queue.is_listed && queue.sent_at.is_none() && !queue.batches.is_empty() {
            queue.is_listed = true;
            self.listed.push(id);
        }
    }

    fn review_now(&mut self, now: Instant) {
        self.review_at = now;
        self.advance_due(now);
    }

    fn advance_due(&mut self, due: Instant) {
        self.due = self.due.min(due);
    }

    fn open(&mut self, name: &str, now: Instant) -> Result<usize, SendError> {
        if let Some(at) = self.index.get(name) {
            return Ok(*at);
        }
        check_topic_name(name).map_err(|reason| SendError::invalid(name, reason))?;
        let name = TopicName::from(name);
        self.index.insert(name.clone(), self.topics.len());
        self.topics.push(TopicQueue::new(name, now));
        Ok(self.topics.len() - 1)
    }
}

fn failed(topic: &TopicName, reason: &str, possibly_written: bool) -> SendError {
    SendError::Failed { topic: topic.clone(), reason: reason.to_owned(), possibly_written }
}
