//! The fixed limits. Those that can be changed are settings, such as `socket.request.max.bytes`.

use std::time::Duration;

/// Partitions in a cluster, over all topics.
pub(crate) const MAX_PARTITIONS: usize = 100_000;

/// Brokers in a cluster.
pub(crate) const MAX_BROKERS: usize = 100;

/// Connections to one broker, however high `max.connections` is.
pub(crate) const MAX_CONNECTIONS: i64 = 10_000;

/// Fetch sessions on one broker, as Kafka has by default. A client that gets none sends full fetches.
pub(crate) const MAX_FETCH_SESSIONS: usize = 1000;

/// Partitions in all of one broker's fetch sessions.
pub(crate) const MAX_SESSION_PARTITIONS: usize = 2 * MAX_PARTITIONS;

/// Kafka's limit, which leaves room for the partition number in a folder name of 255 bytes.
pub(crate) const MAX_TOPIC_NAME_BYTES: usize = 249;

/// Items in one array of a request.
pub(crate) const MAX_ARRAY_ITEMS: usize = MAX_PARTITIONS;

/// Fields in one request, over all of its arrays. Decoded fields take far more memory than encoded ones.
pub(crate) const MAX_REQUEST_FIELDS: usize = 2_000_000;

/// How far the cluster's clock can be advanced. The limit keeps arithmetic on times far from overflow.
pub(crate) const MAX_SKIPPED_YEARS: i64 = 1000;

/// The time from accepting a connection to the end of its TLS handshake and its SASL exchange.
pub(crate) const MAX_LOGIN_TIME: Duration = Duration::from_secs(30);

/// The size of a request before authentication, other than SaslAuthenticate.
pub(crate) const MAX_PRE_AUTH_REQUEST_BYTES: usize = 8192;

/// SCRAM credentials in a cluster, over all users and mechanisms.
pub(crate) const MAX_CREDENTIALS: usize = 10_000;
