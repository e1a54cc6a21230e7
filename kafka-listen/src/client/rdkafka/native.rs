//! One librdkafka client, of any kind.

use std::ffi::{CString, c_char, c_int};
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;

use rdkafka::client::Client;
use rdkafka::config::{ClientConfig, RDKafkaLogLevel};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaType;

use super::ffi::{self as c, ErrorCode, ErrorKind, array, millis, text};
use super::internals::interceptor::{Interceptor, Interceptors};
use super::internals::pacing::Pacing;
use super::security::{self, TokenFeed};
use super::version;
use crate::config::{Properties, catalog};
use crate::error::ConfigError;
use crate::record::TopicName;

#[derive(Debug, Clone, Copy)]
pub(super) enum Kind {
    Producer,
    Consumer,
}

/// A shared handle on a client. The client's queues, events and topics each hold one, so none can outlive the client.
///
/// Dropping the last handle joins librdkafka's threads, which must not happen on a tokio worker.
#[derive(Clone)]
pub(super) struct Native(Arc<NativeInner>);

struct NativeInner {
    client: ManuallyDrop<Client<TokenFeed>>,
    /// librdkafka holds a pointer to these.
    interceptors: Arc<Interceptors>,
    #[cfg(feature = "testing")]
    _observed: crate::config::observer::ClientGuard,
}

impl Native {
    /// Makes a client that puts its log and the `wanted` events on its main queue. It does not wait for a connection.
    pub(super) fn new(kind: Kind, properties: &Properties, wanted: c_int) -> Result<Self, ConfigError> {
        Self::with(kind, properties, wanted, Vec::new(), |_| ())
    }

    /// Like [`new`](Self::new). The client calls the `interceptors` in their order, and `finish` may change its
    /// configuration last.
    pub(super) fn with(
        kind: Kind,
        properties: &Properties,
        wanted: c_int,
        mut interceptors: Vec<Arc<dyn Interceptor>>,
        finish: impl FnOnce(*mut c::rd_kafka_conf_t),
    ) -> Result<Self, ConfigError> {
        version::check_linked()?;
        security::check(properties, has_feature)?;
        let (mut config, feed) = (client_config(properties)?, TokenFeed::new(properties)?);
        config.set("enabled_events", wanted.to_string());
        let native_config = config.create_native_config().map_err(|error| config_error(properties, error))?;
        let conf = native_config.ptr();
        interceptors.push(Arc::new(Pacing::default()));
        let interceptors = Arc::new(Interceptors(interceptors));
        // SAFETY: the configuration is live. The feed becomes the client's context, and the interceptors outlive it.
        unsafe {
            interceptors.install(conf);
            feed.install(conf);
        }
        finish(conf);
        let kind = match kind {
            Kind::Producer => RDKafkaType::RD_KAFKA_PRODUCER,
            Kind::Consumer => RDKafkaType::RD_KAFKA_CONSUMER,
        };
        let client = Client::new(&config, native_config, kind, feed).map_err(|error| {
            if matches!(error, KafkaError::ClientCreation(_)) {
                // SAFETY: after this error, neither librdkafka nor the pinned rdkafka crate frees the configuration.
                unsafe { c::rd_kafka_conf_destroy(conf) };
            }
            config_error(properties, error)
        })?;
        TokenFeed::start(&client);
        Ok(Self(Arc::new(NativeInner {
            client: ManuallyDrop::new(client),
            interceptors,
            #[cfg(feature = "testing")]
            _observed: properties.observe_client(),
        })))
    }

    pub(super) fn ptr(&self) -> *mut c::rd_kafka_t {
        self.0.client.native_ptr()
    }

    /// The error that has finished this client, if one has.
    pub(super) fn fatal_error(&self) -> Option<(ErrorCode, String)> {
        let mut message: [c_char; 512] = [0; _];
        // SAFETY: the buffer has the size given, and stays NUL-terminated.
        unsafe {
            let code = c::rd_kafka_fatal_error(self.ptr(), message.as_mut_ptr(), message.len());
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
        let mut found = ptr::null();
        // SAFETY: the client and the topic are live. On success the answer is ours, and is copied before it is freed.
        unsafe {
            c::rd_kafka_metadata(self.ptr(), all.into(), topic, &raw mut found, millis(timeout)).result()?;
            let topics: &[c::rd_kafka_metadata_topic_t] =
                array((*found).topics.cast(), (*found).topic_cnt.try_into().unwrap_or(0));
            let leaders = topics.iter().map(|topic| {
                let partitions = array(topic.partitions, topic.partition_cnt.try_into().unwrap_or(0));
                let mut leaders = vec![-1; partitions.len()];
                for partition in partitions {
                    leaders.get_mut(partition.id as usize).into_iter().for_each(|it| *it = partition.leader);
                }
                topic.err.result().map(|()| leaders)
            });
            let metadata = Metadata {
                answered_by: Some((*found).orig_broker_id).filter(|id| *id >= 0),
                brokers: (*found).broker_cnt.try_into().unwrap_or(0),
                topics: topics.iter().map(|topic| text(topic.topic).as_ref().into()).collect(),
                leaders: leaders.collect(),
            };
            c::rd_kafka_metadata_destroy(found);
            Ok(metadata)
        }
    }
}

impl Drop for NativeInner {
    /// The rdkafka crate's own destructor would wait for a consumer to close, which can take a whole session timeout.
    fn drop(&mut self) {
        self.interceptors.end();
        self.client.context().end();
        // SAFETY: this is the last handle, and the crate's destructor never runs. The context is the only other thing
        // that the crate's client owns, and librdkafka has stopped using it when it is dropped.
        unsafe {
            c::rd_kafka_destroy_flags(self.client.native_ptr(), c::RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
            drop(ptr::read(self.client.context()));
        }
    }
}

/// Setting this property only asks whether the build of librdkafka has a feature.
fn has_feature(feature: &str) -> bool {
    ClientConfig::new().set("builtin.features", feature).create_native_config().is_ok()
}

pub(super) fn client_config(properties: &Properties) -> Result<ClientConfig, ConfigError> {
    use RDKafkaLogLevel::*;
    let mut config = ClientConfig::new();
    for (name, value) in properties.iter() {
        if value.contains('\0') {
            return Err(properties.error(name, "is refused by librdkafka: it has a NUL character in it"));
        }
        config.set(name, value);
    }
    // The crate overrules these two properties with a level of its own, which it takes from the `log` crate.
    let levels = [Emerg, Alert, Critical, Error, Warning, Notice, Info, Debug];
    let level = properties.get("log_level").and_then(|level| levels.get(level.parse::<usize>().ok()?));
    config.set_log_level(if properties.get("debug").is_some() { Debug } else { *level.unwrap_or(&Info) });
    Ok(config)
}

/// Says what librdkafka has refused, without the secrets that it may have quoted.
fn config_error(properties: &Properties, error: KafkaError) -> ConfigError {
    // Taking out every "a" would hide nothing, and leave no message.
    let secrets = properties.iter().filter(|(name, value)| catalog::is_secret(name) && value.len() > 3);
    let redact = |text: String| secrets.fold(text, |text, (_, secret)| text.replace(secret, "[hidden]"));
    match error {
        KafkaError::ClientConfig(_, reason, name, _) => {
            properties.error(&name, format!("is refused by librdkafka: {}", redact(reason).trim_end()))
        }
        KafkaError::ClientCreation(reason) => {
            ConfigError::new(format!("librdkafka refuses the settings: {}", redact(reason)))
        }
        other => ConfigError::new(redact(other.to_string())),
    }
}

#[derive(Clone, Copy)]
pub(super) enum About<'a> {
    /// The brokers, and the topics that the client has used. The request may let the broker create those topics.
    KnownTopics,
    Topic(&'a TopicHandle),
    AllTopics,
}

pub(super) struct Metadata {
    /// The broker that answered, unless it was reached as a bootstrap address and has no id.
    pub(super) answered_by: Option<i32>,
    pub(super) brokers: usize,
    pub(super) topics: Vec<TopicName>,
    /// For each of the topics, the leader of each partition, or -1.
    pub(super) leaders: Vec<Result<Vec<i32>, ErrorCode>>,
}

/// One of librdkafka's objects, with the client that has to outlive it.
pub(super) struct ClientObject<T> {
    pub(super) object: NonNull<T>,
    free: unsafe extern "C" fn(*mut T),
    pub(super) client: Native,
}

// SAFETY: librdkafka's objects belong to no thread, and its calls that take a shared one are thread-safe.
unsafe impl<T> Send for ClientObject<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for ClientObject<T> {}

impl<T> ClientObject<T> {
    /// # Safety
    /// `object` is null, or belongs to `client` and is ours to pass to `free`.
    pub(super) unsafe fn adopt(
        client: &Native,
        object: *mut T,
        free: unsafe extern "C" fn(*mut T),
    ) -> Option<Self> {
        Some(Self { object: NonNull::new(object)?, free, client: client.clone() })
    }
}

impl<T> Drop for ClientObject<T> {
    fn drop(&mut self) {
        // SAFETY: this is the only owner, and the client is dropped afterwards.
        unsafe { (self.free)(self.object.as_ptr()) };
    }
}

pub(super) struct TopicHandle(ClientObject<c::rd_kafka_topic_t>);

impl TopicHandle {
    pub(super) fn new(client: &Native, name: &str) -> Result<Self, ErrorCode> {
        let name = CString::new(name).map_err(|_| ErrorKind::InvalidTopic)?;
        // SAFETY: the client is live, the name is copied, and a null configuration means the client's default.
        unsafe {
            let topic = c::rd_kafka_topic_new(client.ptr(), name.as_ptr(), ptr::null_mut());
            let topic = ClientObject::adopt(client, topic, c::rd_kafka_topic_destroy);
            topic.map(Self).ok_or_else(|| c::rd_kafka_last_error())
        }
    }

    pub(super) fn ptr(&self) -> *mut c::rd_kafka_topic_t {
        self.0.object.as_ptr()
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
        let made = Native::new(Kind::Producer, &config.admin_properties().unwrap(), c::events::ERROR);
        let message = made.err().map(|error| error.to_string());
        let names_the_feature = message.as_ref().map(|message| message.contains("cargo feature `tls`"));
        assert_eq!(names_the_feature, (!cfg!(feature = "tls")).then_some(true), "{message:?}");
    }

    #[test]
    fn librdkafka_knows_every_name_in_the_catalog() {
        let is_unknown = |name: &&str| {
            let error = ClientConfig::new().set(*name, "").create_native_config().err();
            matches!(error, Some(KafkaError::ClientConfig(_, reason, ..)) if reason.starts_with("No such"))
        };
        assert!(is_unknown(&"no.such.name"));
        assert_eq!(catalog::names().filter(is_unknown).collect::<Vec<_>>(), [""; 0]);
    }
}
