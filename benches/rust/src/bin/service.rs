//! A service that runs until its input closes, for `benches/run idle` and `benches/run soak`.
//!
//! Its arguments are a role, a pace, the servers and the topics. It prints a line once it has started, and at the end one with
//! how often it was given partitions. Each topic has a listener and a group of the same name.

use std::io::stdin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{bail, ensure};
use kafka_listen::prelude::*;
use tracing_subscriber::filter::LevelFilter;
use trial::slow_work;

/// At a pace of 1, each topic gets a record this often, and heartbeats are as by default.
const SEND_INTERVAL: Duration = Duration::from_millis(40);
const HEARTBEAT_INTERVAL_MS: u32 = 3_000;
const RETRY_DELAY: Duration = Duration::from_millis(20);

static ASSIGNMENTS: AtomicU64 = AtomicU64::new(0);

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_max_level(LevelFilter::WARN).with_writer(std::io::stderr).init();
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [role, pace, servers, topics @ ..] = arguments.as_slice() else {
        bail!("give a role, a pace, servers and topics")
    };

    let listeners = topics.iter().map(|topic| {
        listener(topic).on_assigned(async |partitions| {
            _ = ASSIGNMENTS.fetch_add((!partitions.is_empty()).into(), Relaxed)
        })
    });
    let pace: u32 = pace.parse()?;
    let config = KafkaConfig::new(servers).set("heartbeat.interval.ms", HEARTBEAT_INTERVAL_MS / pace);
    let app = KafkaApp::new(config).listeners(listeners).start().await?;
    println!("started");

    match role.as_str() {
        "listen" => next_line().await,
        // The first line of input ends the sending, so that the listeners can catch up.
        "send" => tokio::select! {
            failure = keep_sending(app.template(), topics, SEND_INTERVAL / pace) => return failure,
            () = next_line() => {
                app.template().flush().await;
                next_line().await;
            }
        },
        other => bail!("no role is named {other}"),
    }
    app.shutdown().await?;
    println!("{}", ASSIGNMENTS.load(Relaxed));
    Ok(())
}

/// Also returns when the input closes.
async fn next_line() {
    _ = tokio::task::spawn_blocking(|| stdin().lines().next()).await;
}

async fn keep_sending(template: KafkaTemplate, topics: &[String], interval: Duration) -> anyhow::Result<()> {
    let mut ticks = tokio::time::interval(interval);
    for number in 0_u64.. {
        ticks.tick().await;
        template
            .send_all(
                topics
                    .iter()
                    .map(|topic| ProducerRecord::new(topic.as_str(), Text(number)).key(Text(number))),
            )
            .await?;
    }
    Ok(())
}

/// The topic's name picks the kind of listener.
fn listener(topic: &str) -> Listener {
    let builder = Listener::builder(topic).topic(topic).group(topic);
    match topic {
        "flaky" => {
            builder.attempts(2).backoff(RETRY_DELAY).retry_topics([RETRY_DELAY]).handler(on_flaky_number)
        }
        "deferred" => builder.ordering(Ordering::Key).handler(on_value_later),
        "blocking" => builder.concurrency(1).blocking_handler(|_value: Bytes| {}),
        "transactional" => builder
            .transactional(true)
            .concurrency(1)
            .send_to("transactional-out")
            .handler(async |value: Bytes| value),
        _ => builder.handler(async |_value: Bytes| {}),
    }
}

/// Some records are retried in place, some through the retry topic, and some end as dead letters.
async fn on_flaky_number(Text(number): Text<u64>, Attempt(attempt): Attempt) -> anyhow::Result<()> {
    let failures = match number % 50 {
        0 => 3,
        10 => 2,
        20 | 30 => 1,
        _ => 0,
    };
    ensure!(attempt > failures, "failing on purpose");
    Ok(())
}

async fn on_value_later(_value: Bytes, ack: Acknowledgment) {
    tokio::spawn(async move {
        slow_work().await;
        ack.acknowledge();
    });
}
