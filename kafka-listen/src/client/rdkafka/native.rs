//! One librdkafka client, of any kind.

use std::ffi::{CString, c_char, c_int};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ffi::{self as c, ErrorCode, ErrorKind};
use super::pacing::Pacing;
use super::security::{self, TokenFeed};
use super::{Queue, array, events, interceptor, log, millis, text};
use crate::config::{Properties, catalog};
use crate::error::{ConfigError, Error};

/// How long the cluster has to answer at start. It leaves a busy machine time to report within 10 s.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);

/// How long the first question waits. Each later one waits twice as long, and a rejection is noticed between two.
const FIRST_PROBE_TIMEOUT: Duration = Duration::from_millis(250);

const RETRY_PAUSE: Duration = Duration::from_millis(20);

const MESSAGE_SIZE: usize = 512;

#[derive(Debug, Clone, Copy)]
pub(super) enum Kind {
    Producer,
    Consumer,
}

/// Dropping it joins librdkafka's threads, so drop its queues, topics and events first, and not on a tokio worker.
pub(super) struct Native {
    client: NonNull<c::rd_kafka_t>,
    /// The client points to these two.
    pacing: Arc<Pacing>,
    feed: Option<Arc<TokenFeed>>,
    #[cfg(feature = "testing")]
    _observed: crate::config::observer::ClientGuard,
}

// SAFETY: librdkafka's API is thread-safe.
unsafe impl Send for Native {}
// SAFETY: as above.
unsafe impl Sync for Native {}

impl Native {
    /// Makes a client that puts the `wanted` events on its queues. It does not wait for a connection.
    ///
    /// With [`events::LOG`] among them, log lines come on the main queue; otherwise they go straight to `tracing`.
    pub(super) fn new(kind: Kind, properties: &Properties, wanted: c_int) -> Result<Self, ConfigError> {
        Self::with(kind, properties, wanted, |_| ())
    }

    /// Like [`new`](Self::new), and `finish` may change the configuration last.
    pub(super) fn with(
        kind: Kind,
        properties: &Properties,
        wanted: c_int,
        finish: impl FnOnce(*mut c::rd_kafka_conf_t),
    ) -> Result<Self, ConfigError> {
        super::version::check_linked()?;
        // SAFETY: it takes no arguments, and aborts rather than return null.
        let conf = Conf(unsafe { c::rd_kafka_conf_new() });
        // Setting this one only asks whether the build has a feature.
        security::check(properties, |feature| conf.set("builtin.features", feature).is_ok())?;
        let feed = properties.tokens.as_ref().map(TokenFeed::new).transpose()?;
        // Taking out every "a" would hide nothing, and leave no message.
        let secrets =
            || properties.iter().filter(|(name, value)| catalog::is_secret(name) && value.len() > 3);
        let redact =
            |text: String| secrets().fold(text, |text, (_, secret)| text.replace(secret, "[hidden]"));
        let queues_log = wanted & events::LOG != 0;
        for (name, value) in properties.iter().chain(queues_log.then_some(("log.queue", "true"))) {
            conf.set(name, value).map_err(|reason| {
                properties.error(name, format!("is refused by librdkafka: {}", redact(reason)))
            })?;
        }
        let kind = match kind {
            Kind::Producer => c::rd_kafka_type_t::RD_KAFKA_PRODUCER,
            Kind::Consumer => c::rd_kafka_type_t::RD_KAFKA_CONSUMER,
        };
        let (mut message, pacing) = ([0; MESSAGE_SIZE], Arc::new(Pacing::default()));
        // SAFETY: `conf` is live, and the client takes it over only if it is made. What it points to is dropped after it.
        unsafe {
            c::rd_kafka_conf_set_events(conf.0, wanted);
            c::rd_kafka_conf_set_log_cb(conf.0, Some(log::on_log));
            interceptor::install(conf.0, &*pacing);
            feed.iter().for_each(|feed| feed.install(conf.0));
            finish(conf.0);
            let Some(client) =
                NonNull::new(c::rd_kafka_new(kind, conf.0, message.as_mut_ptr(), MESSAGE_SIZE))
            else {
                return Err(ConfigError::new(format!(
                    "librdkafka refuses the settings: {}",
                    redact(text(message.as_ptr()).into())
                )));
            };
            std::mem::forget(conf);
            if queues_log {
                c::rd_kafka_set_log_queue(client.as_ptr(), ptr::null_mut());
            }
            feed.iter().for_each(|feed| feed.start(client.as_ptr()));
            Ok(Self {
                client,
                pacing,
                feed,
                #[cfg(feature = "testing")]
                _observed: properties.observe_client(),
            })
        }
    }

    pub(super) fn ptr(&self) -> *mut c::rd_kafka_t {
        self.client.as_ptr()
    }

    /// The error that has finished this client, if one has.
    pub(super) fn fatal_error(&self) -> Option<(ErrorCode, String)> {
        let mut message: [c_char; MESSAGE_SIZE] = [0; MESSAGE_SIZE];
        // SAFETY: the buffer has the size given, and stays NUL-terminated.
        unsafe {
            let code = c::rd_kafka_fatal_error(self.ptr(), message.as_mut_ptr(), MESSAGE_SIZE);
            code.is_error().then(|| (code, text(message.as_ptr()).into_owned()))
        }
    }

    /// Asks any broker for metadata.
    pub(super) fn metadata(&self, about: About, timeout: Duration) -> Result<Metadata, ErrorCode> {
        let (all, topic) = match about {
            About::KnownTopics => (false, ptr::null_mut()),
            About::Topic(topic) => (false, topic.ptr()),
            About::AllTopics => (true, ptr::null_mut()),
        };
        let mut metadata = ptr::null();
        // SAFETY: the client and the topic are live. On success the result is ours to free.
        match unsafe {
            c::rd_kafka_metadata(self.ptr(), all.into(), topic, &raw mut metadata, millis(timeout))
        } {
            ErrorCode::NONE => Ok(Metadata(metadata)),
            code => Err(code),
        }
    }

    /// Waits until the cluster answers a new client, which must have asked for [`events::ERROR`].
    pub(super) fn connect(&self, main: &Queue, properties: &Properties) -> Result<(), Error> {
        let deadline = Instant::now() + CONNECT_TIMEOUT;
        let servers = || properties.get("bootstrap.servers").unwrap_or_default().to_owned();
        let (mut reason, mut timeout) =
            (format!("no answer within {CONNECT_TIMEOUT:?}"), FIRST_PROBE_TIMEOUT);
        while Instant::now() < deadline {
            if self
                .metadata(About::KnownTopics, timeout.min(deadline.saturating_duration_since(Instant::now())))
                .is_ok()
            {
                return Ok(());
            }
            for (code, error) in main.errors() {
                if security::is_rejection(code, &error) {
                    return Err(Error::Security { servers: servers(), reason: error });
                }
                reason = error;
            }
            timeout = CONNECT_TIMEOUT.min(2 * timeout);
            std::thread::sleep(RETRY_PAUSE);
        }
        Err(Error::Unreachable { servers: servers(), reason })
    }
}

impl Drop for Native {
    fn drop(&mut self) {
        self.pacing.end();
        self.feed.iter().for_each(|feed| feed.end());
        // SAFETY: this is the only owner. A consumer has been closed by now, or has given up on that.
        unsafe { c::rd_kafka_destroy_flags(self.ptr(), c::RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE) };
    }
}

#[derive(Clone, Copy)]
pub(super) enum About<'a> {
    /// The brokers, and the topics that the client has used. It may let the broker create those.
    KnownTopics,
    Topic(&'a Topic),
    AllTopics,
}

pub(super) struct Metadata(*const c::rd_kafka_metadata_t);

impl Metadata {
    /// The broker that answered, unless it was reached as a bootstrap address and has no id.
    pub(super) fn answered_by(&self) -> Option<i32> {
        // SAFETY: it lives until it is dropped.
        Some(unsafe { (*self.0).orig_broker_id }).filter(|id| *id >= 0)
    }

    pub(super) fn topic_names(&self) -> impl Iterator<Item = String> {
        // SAFETY: the array and its strings live as long as `self`.
        let topics: &[c::rd_kafka_metadata_topic_t] =
            unsafe { array((*self.0).topics.cast(), (*self.0).topic_cnt.try_into().unwrap_or(0)) };
        // SAFETY: as above.
        topics.iter().map(|topic| unsafe { text(topic.topic) }.into_owned())
    }
}

impl Drop for Metadata {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        unsafe { c::rd_kafka_metadata_destroy(self.0) };
    }
}

/// A client's handle on a topic. Drop it before the client.
pub(super) struct Topic(NonNull<c::rd_kafka_topic_t>);

// SAFETY: librdkafka's API is thread-safe.
unsafe impl Send for Topic {}

impl Topic {
    pub(super) fn new(client: &Native, name: &str) -> Result<Self, ErrorCode> {
        let name = CString::new(name).map_err(|_| ErrorKind::InvalidTopic)?;
        // SAFETY: the client is live, the name is copied, and a null configuration means the client's default.
        let topic = unsafe { c::rd_kafka_topic_new(client.ptr(), name.as_ptr(), ptr::null_mut()) };
        // SAFETY: it reads a thread-local.
        NonNull::new(topic).map(Self).ok_or_else(|| unsafe { c::rd_kafka_last_error() })
    }

    pub(super) fn ptr(&self) -> *mut c::rd_kafka_topic_t {
        self.0.as_ptr()
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        // SAFETY: this gives up the one reference that `new` took.
        unsafe { c::rd_kafka_topic_destroy(self.ptr()) };
    }
}

struct Conf(*mut c::rd_kafka_conf_t);

impl Conf {
    fn set(&self, name: &str, value: &str) -> Result<(), String> {
        let (Ok(name), Ok(value)) = (CString::new(name), CString::new(value)) else {
            return Err("it has a NUL character in it".to_owned());
        };
        let mut message = [0; MESSAGE_SIZE];
        // SAFETY: the strings are copied, and the buffer has the size given and stays NUL-terminated.
        unsafe {
            match c::rd_kafka_conf_set(
                self.0,
                name.as_ptr(),
                value.as_ptr(),
                message.as_mut_ptr(),
                MESSAGE_SIZE,
            ) {
                c::rd_kafka_conf_res_t::RD_KAFKA_CONF_OK => Ok(()),
                _ => Err(text(message.as_ptr()).trim_end().to_owned()),
            }
        }
    }
}

impl Drop for Conf {
    fn drop(&mut self) {
        // SAFETY: no client has taken it over.
        unsafe { c::rd_kafka_conf_destroy(self.0) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The names that librdkafka dumps: those that have a default, and are no alias.
    fn names_in_librdkafka() -> Vec<String> {
        let (mut global, mut topic) = (0, 0);
        // SAFETY: each dump holds as many strings as it says. The test leaks them.
        unsafe {
            let global = array(c::rd_kafka_conf_dump(c::rd_kafka_conf_new(), &raw mut global), global);
            let topic =
                array(c::rd_kafka_topic_conf_dump(c::rd_kafka_topic_conf_new(), &raw mut topic), topic);
            global
                .chunks(2)
                .chain(topic.chunks(2))
                .filter(|pair| !text(pair[1]).starts_with("0x"))
                .map(|pair| text(pair[0]).into_owned())
                .collect()
        }
    }

    #[test]
    fn the_catalog_has_the_properties_of_the_linked_librdkafka() {
        let undocumented = [
            "client.software.name",
            "enable_sasl_queue",
            "metadata.request.timeout.ms",
            "enable.sparse.connections",
            "test.mock.num.brokers",
            "test.mock.broker.rtt",
        ];
        let mut names = names_in_librdkafka();
        assert!(names.len() > 100, "{names:?}");
        names.retain(|name| catalog::look_up(name).is_none() && !undocumented.contains(&name.as_str()));
        assert_eq!(names, [""; 0]);
    }

    #[test]
    fn a_tls_client_is_made_or_else_the_cargo_feature_is_named() {
        let config = crate::config::KafkaConfig::new("127.0.0.1:1").set("security.protocol", "ssl");
        let made = Native::new(Kind::Producer, &config.admin_properties().unwrap(), events::ERROR);
        let message = made.err().map(|error| error.to_string());
        let names_the_feature = message.as_ref().map(|message| message.contains("cargo feature `tls`"));
        assert_eq!(names_the_feature, (!cfg!(feature = "tls")).then_some(true), "{message:?}");
    }

    #[test]
    fn librdkafka_knows_every_name_in_the_catalog() {
        // SAFETY: it takes no arguments.
        let conf = Conf(unsafe { c::rd_kafka_conf_new() });
        let is_unknown = |name: &&str| conf.set(name, "").is_err_and(|reason| reason.starts_with("No such"));
        assert!(is_unknown(&"no.such.name"));
        assert_eq!(catalog::names().filter(is_unknown).collect::<Vec<_>>(), [""; 0]);
    }
}
