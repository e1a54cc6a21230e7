//! A client that can reach no broker tries less and less often.

use std::net::TcpListener;
use std::time::{Duration, Instant};

use kafka_listen::prelude::*;
use support::wait;

/// The back-off reaches this about a second into an outage. Without it, attempts are some 15 ms apart.
const LONG_GAP: Duration = Duration::from_millis(500);

async fn backs_off_from(host: &str) {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let config = KafkaConfig::new(format!("{host}:{}", server.local_addr().unwrap().port()));
    let client = tokio::spawn(async move { KafkaTemplate::new(&config).await.map(drop) });

    let mut attempts: Vec<Instant> = Vec::new();
    wait::until_async("a long gap between two attempts", || {
        assert!(!client.is_finished(), "it gave up after {} attempts with no long gap", attempts.len());
        // Each connection is closed at once.
        attempts.extend(server.incoming().map_while(Result::ok).map(|_| Instant::now()));
        matches!(attempts[..], [.., before, last] if last - before >= LONG_GAP)
    })
    .await;
}

#[tokio::test]
async fn from_a_short_host_name() {
    backs_off_from("127.0.0.1").await;
}

#[tokio::test]
async fn from_a_host_name_as_long_as_a_clouds() {
    // This is 127.0.0.1 in octal. Its last label is too long for DNS, so no query can be sent for it.
    backs_off_from(&format!("127.0.0.{:070}", 1)).await;
}
