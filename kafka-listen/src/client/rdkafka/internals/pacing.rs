//! Backs off a client that cannot reach any broker.
//!
//! Each time all brokers are down, librdkafka forgets them and starts afresh from the bootstrap addresses, with new
//! threads and no memory of its back-off: some 80 connections a second. Turning that off would strand a client whose
//! brokers come back at other addresses, so those threads are made to wait before they start.
//!
//! It relies on the names of librdkafka's threads, and blocks in `on_thread_start`, which rdkafka.h forbids. Nothing
//! else makes `reconnect.backoff.max.ms` hold through an outage. Tests: `tests/faults/reconnections.rs`.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::interceptor::Interceptor;

/// Fresh starts are not delayed for this long, so that a client's first connection never is.
const GRACE: Duration = Duration::from_millis(100);

const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// This long without a fresh start means that the last one worked, or was slow by itself.
const CALM: Duration = Duration::from_secs(3);

/// librdkafka cuts the name of a thread to this many bytes.
const LONGEST_NAME: usize = 63;

#[derive(Default)]
pub(crate) struct Pacing {
    /// The first and the latest fresh start of this outage.
    outage: Mutex<Option<(Instant, Instant)>>,
    ended: Mutex<bool>,
    has_ended: Condvar,
}

impl Pacing {
    /// Notes a fresh start, and returns how long it has to wait: half of what the outage has lasted.
    fn wait_at(&self, now: Instant) -> Duration {
        let mut outage = self.outage.lock();
        let began =
            outage.filter(|(_, latest)| now.duration_since(*latest) < CALM).map_or(now, |(began, _)| began);
        *outage = Some((began, now));
        LONGEST_WAIT.min(now.duration_since(began).saturating_sub(GRACE) / 2)
    }
}

impl Interceptor for Pacing {
    fn thread_started(&self, name: &str) {
        if is_bootstrap(name, system_thread_name) {
            let wait = self.wait_at(Instant::now());
            if !wait.is_zero() {
                self.has_ended.wait_while_for(&mut self.ended.lock(), |ended| !*ended, wait);
            }
        }
    }

    fn end(&self) {
        *self.ended.lock() = true;
        self.has_ended.notify_all();
    }
}

/// Whether a thread connects to a bootstrap address, and not to a broker that the cluster has named.
///
/// librdkafka names a thread `host:port/bootstrap` or `host:port/<id>`, and a long host name leaves no room for that
/// ending. The name that it gives to the operating system is `rdk:broker<id>`, with -1 for a bootstrap address. Where
/// that name cannot be read, the thread counts as a bootstrap thread, which delays it by [`LONGEST_WAIT`] at most.
fn is_bootstrap(name: &str, system_name: impl FnOnce() -> Option<String>) -> bool {
    if name.len() < LONGEST_NAME {
        return name.ends_with("/bootstrap");
    }
    system_name().and_then(|name| name.strip_prefix("rdk:broker")?.parse::<u32>().ok()).is_none()
}

#[cfg(any(target_os = "linux", target_os = "macos"))]
fn system_thread_name() -> Option<String> {
    use std::ffi::{c_char, c_int};

    // On both systems a `pthread_t` has the size of a pointer.
    unsafe extern "C" {
        safe fn pthread_self() -> usize;
        fn pthread_getname_np(thread: usize, name: *mut c_char, size: usize) -> c_int;
    }
    let mut name = [0; 64];
    // SAFETY: the thread is this one, and the buffer has the size given and stays NUL-terminated.
    unsafe {
        let failure = pthread_getname_np(pthread_self(), name.as_mut_ptr(), name.len());
        (failure == 0).then(|| crate::client::rdkafka::ffi::text(name.as_ptr()).into_owned())
    }
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn system_thread_name() -> Option<String> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_grows_through_an_outage_and_is_forgotten_after_it() {
        let (pacing, start) = (Pacing::default(), Instant::now());
        let waits = [0, 50, 500, 2_000, 4_000, 6_000, 60_000]
            .map(|at| pacing.wait_at(start + Duration::from_millis(at)).as_millis());
        assert_eq!(waits, [0, 0, 200, 950, 1_000, 1_000, 0]);
    }

    #[cfg(all(feature = "testing", target_os = "linux"))]
    #[test]
    fn threads_whose_names_are_cut_are_still_told_apart() {
        use std::sync::Arc;

        use crate::client::rdkafka::ffi::events;
        use crate::client::rdkafka::native::{Kind, Native};
        use crate::client::rdkafka::queue::{Queue, QueueName};

        #[derive(Default)]
        struct Verdicts(Mutex<Vec<bool>>);

        impl Interceptor for Verdicts {
            fn thread_started(&self, name: &str) {
                if name.starts_with("127.") {
                    assert_eq!(name.len(), LONGEST_NAME);
                    self.0.lock().push(is_bootstrap(name, system_thread_name));
                }
            }
        }

        // This is 127.0.0.1 in octal. Its last label is too long for DNS, so no query can be sent for it.
        let host = format!("127.0.0.{:070}", 1);
        let builder = broker_sim::Cluster::builder().config("listeners", "PLAINTEXT://127.0.0.1:0");
        let cluster =
            builder.config("advertised.listeners", format!("PLAINTEXT://{host}:0")).start().unwrap();
        let config = crate::config::KafkaConfig::new(cluster.bootstrap_servers());
        let (properties, verdicts) = (config.admin_properties().unwrap(), Arc::new(Verdicts::default()));
        let client =
            Native::with(Kind::Producer, &properties, events::ERROR, vec![verdicts.clone()], |_| ()).unwrap();
        client.connect(&Queue::open(&client, QueueName::Main), &properties).unwrap();
        drop(client);
        assert_eq!(*verdicts.0.lock(), [true, false]);
    }
}
