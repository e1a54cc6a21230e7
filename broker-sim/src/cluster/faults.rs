//! Injecting faults.

use std::time::Duration;

use kafka_protocol::ResponseError;

use super::Cluster;
use crate::api;
use crate::broker::StopKind;
use crate::error::{Error, Result};
use crate::faults::{BrokerFaults, RequestFault};

impl Cluster {
    /// Ends a broker as `kill -9` would: its connections drop, and what it has written stays in its files,
    /// flushed or not. Its partitions have their new leaders when this returns.
    pub fn kill(&self, broker: i32) -> Result<()> {
        self.end(broker, StopKind::Killed)
    }

    /// Shuts a broker down cleanly: it hands over the leadership of its partitions, then flushes and closes
    /// its logs.
    pub fn stop(&self, broker: i32) -> Result<()> {
        self.end(broker, StopKind::Clean)
    }

    /// Kills a broker and drops every byte that it had not flushed. With Kafka's default settings, that is
    /// everything in each log's newest segment.
    pub fn power_loss(&self, broker: i32) -> Result<()> {
        self.end(broker, StopKind::PowerLoss)
    }

    /// Starts a broker again, on the same ports and from its own files. One that is running is
    /// [stopped](Cluster::stop) first. This ends its isolation, but not its other faults.
    ///
    /// It rejoins each ISR once it has caught up, which may be after this returns.
    pub fn restart(&self, broker: i32) -> Result<()> {
        let mut nodes = self.nodes.lock();
        let node = nodes.get_mut(&broker).ok_or(Error::UnknownBroker(broker))?;
        if self.shared.broker(broker).is_some() {
            self.end_running(node, StopKind::Clean)?;
        }
        self.shared.faults.change(broker, |faults| faults.isolated_since_ms = None);
        self.start_node(node).inspect_err(|_| node.hold_ports())
    }

    /// Cuts a broker off from the other brokers and the controller, but not from clients. It goes on believing
    /// that it leads its partitions. They get other leaders after `broker.session.timeout.ms` (9 s), which
    /// [`advance_time`](Cluster::advance_time) can skip.
    pub fn isolate(&self, broker: i32) -> Result<()> {
        let now = self.shared.clock.now_ms();
        self.change_faults(broker, |faults| faults.isolated_since_ms = faults.isolated_since_ms.or(Some(now)))
    }

    /// Stops two brokers from copying from each other. Both still reach the controller and their clients.
    pub fn cut_link(&self, a: i32, b: i32) -> Result<()> {
        self.check_known(b)?;
        if a == b {
            return Err(Error::Invalid(format!("a link needs two brokers, not broker {a} twice")));
        }
        self.change_faults(a, |faults| faults.cut_from.extend([b]))?;
        self.change_faults(b, |faults| faults.cut_from.extend([a]))
    }

    /// Delays the batches that this broker replicates from their leaders by `delay`. Zero ends the fault.
    pub fn slow_follower(&self, broker: i32, delay: Duration) -> Result<()> {
        self.change_faults(broker, |faults| faults.replication_delay = delay)
    }

    /// Delays each of a broker's replies to its clients by `delay`. Zero ends the fault.
    pub fn latency(&self, broker: i32, delay: Duration) -> Result<()> {
        self.change_faults(broker, |faults| faults.latency = delay)
    }

    /// While a broker's disk is full, its leaders refuse writes with `KAFKA_STORAGE_ERROR`, and its followers
    /// fall behind. Reads go on.
    pub fn disk_full(&self, broker: i32, full: bool) -> Result<()> {
        self.change_faults(broker, |faults| faults.disk_full = full)
    }

    /// Ends a broker's isolation, cut links, slowness, latency and full disk. It does not restart it.
    pub fn heal(&self, broker: i32) -> Result<()> {
        self.check_known(broker)?;
        self.shared.faults.heal(broker);
        self.shared.faults_changed()
    }

    /// Answers the next `count` requests of an API, at any broker, with an error, and does not apply them.
    ///
    /// `api` is a name such as `"Produce"`, or the API's key. `error` is a name such as
    /// `"NOT_LEADER_OR_FOLLOWER"`, or any 16-bit error code other than 0, even one that Kafka does not
    /// define.
    pub fn fail_next(&self, api: &str, count: usize, error: &str) -> Result<()> {
        self.shared.faults.script(api_key(api)?, count, RequestFault::Fail(kafka_error(error)?));
        Ok(())
    }

    /// Applies the next `count` requests of an API, and closes each one's connection in place of the reply.
    pub fn lose_next_replies(&self, api: &str, count: usize) -> Result<()> {
        self.shared.faults.script(api_key(api)?, count, RequestFault::LoseReply);
        Ok(())
    }

    /// How many requests of an API the brokers have received from clients, including those that met a fault.
    ///
    /// `api` is as for [`fail_next`](Cluster::fail_next).
    pub fn requests_received(&self, api: &str) -> Result<u64> {
        Ok(self.shared.faults.received(api_key(api)?))
    }

    /// How many requests have yet to meet a fault from [`fail_next`](Cluster::fail_next) or
    /// [`lose_next_replies`](Cluster::lose_next_replies).
    pub fn pending_request_faults(&self) -> usize {
        self.shared.faults.scripted()
    }

    /// Cancels the remaining faults from [`fail_next`](Cluster::fail_next) and
    /// [`lose_next_replies`](Cluster::lose_next_replies).
    pub fn clear_request_faults(&self) {
        self.shared.faults.clear_script();
    }

    /// Advances the cluster's clock, for retention, compaction, follower lag, sessions and offset expiry. The
    /// work that becomes due runs shortly after this returns; use [`wait_until`](Cluster::wait_until) to wait
    /// for it.
    ///
    /// The clients' clocks do not move, nor do the timeouts that they put in their requests.
    pub fn advance_time(&self, by: Duration) -> Result<()> {
        self.shared.clock.advance(by)?;
        self.shared.check_sessions().map(drop)
    }

    fn end(&self, broker: i32, end: StopKind) -> Result<()> {
        self.end_running(self.nodes.lock().get_mut(&broker).ok_or(Error::UnknownBroker(broker))?, end)
    }

    fn end_running(&self, node: &mut super::Node, end: StopKind) -> Result<()> {
        let broker = self.running(node.id)?;
        let is_controlled = end == StopKind::Clean && node.settings.flag("controlled.shutdown.enable");
        let fenced = self.shared.leave(node.id, is_controlled);
        let halting = broker.clone();
        self.block_on(async move { halting.halt().await });
        node.hold_ports();
        node.stopped_at = (end == StopKind::Clean && fenced.is_ok()).then(|| broker.log_ends());
        broker.close(end);
        fenced
    }

    fn change_faults(&self, broker: i32, change: impl FnOnce(&mut BrokerFaults)) -> Result<()> {
        self.check_known(broker)?;
        self.shared.faults.change(broker, change);
        self.shared.faults_changed()
    }

    fn check_known(&self, broker: i32) -> Result<()> {
        self.nodes.lock().get(&broker).map(drop).ok_or(Error::UnknownBroker(broker))
    }
}

/// Matches a number or a name. Case, `_` and `-` are ignored, since Kafka writes `NOT_LEADER_OR_FOLLOWER`
/// where Rust writes `NotLeaderOrFollower`.
fn is_named(given: &str, name: &str, number: i16) -> bool {
    given.trim().parse() == Ok(number) || given.trim().replace(['_', '-'], "").eq_ignore_ascii_case(name)
}

fn api_key(given: &str) -> Result<i16> {
    let served = || api::served().map(|(key, _)| (format!("{key:?}"), key as i16));
    served().find_map(|(name, key)| is_named(given, &name, key).then_some(key)).ok_or_else(|| {
        let names: Vec<_> = served().map(|(name, _)| name).collect();
        Error::Invalid(format!("{given:?} is not one of the APIs that are served: {}", names.join(", ")))
    })
}

fn kafka_error(given: &str) -> Result<ResponseError> {
    let mut errors = (-1..=i16::MAX)
        .filter_map(ResponseError::try_from_code)
        .take_while(|error| !matches!(error, ResponseError::Unknown(_)));
    // Any number will do, so that a client can be tested against the codes of a later Kafka.
    let by_number = given.trim().parse().ok().and_then(ResponseError::try_from_code);
    let by_name = || errors.find(|error| is_named(given, &format!("{error:?}"), error.code()));
    by_number.or_else(by_name).ok_or_else(|| {
        Error::Invalid(format!(
            "{given:?} is not the name or code of a Kafka error, such as NOT_LEADER_OR_FOLLOWER or 6"
        ))
    })
}
