//! One member of the group under test. It notes all that it does in the journal, and stops when its input closes.

mod handlers;
mod numbered;
mod reports;
mod requests;

use std::io::stdin;
use std::time::Duration;

use anyhow::Context;
use chaos::journal::{Kind, Writer};
use chaos::{Handling, Order, Setup};
use kafka_listen::Error;
use kafka_listen::prelude::*;
use tokio::sync::watch;

/// Handler calls at once, under key order and none.
const CONCURRENCY: usize = 32;

struct Service {
    setup: Setup,
    journal: Writer,
    /// Set once a line has come on the input.
    unblocked: watch::Sender<bool>,
}

impl Service {
    fn note(&self, kind: Kind, partition: i32, offset: i64) {
        self.journal.note(self.setup.member, kind, partition, offset);
    }

    async fn note_each(&self, kind: Kind, partitions: Vec<TopicPartition>) {
        partitions.iter().for_each(|name| self.note(kind, name.partition, 0));
    }

    fn listener(&'static self) -> Listener {
        let Setup { topic, group, order, handling, .. } = &self.setup;
        let builder =
            Listener::builder("service").topic(topic).group(group).backoff(Duration::from_millis(2));
        let builder = match order {
            Order::Partition => builder.ordering(Ordering::Partition),
            Order::Key => builder.ordering(Ordering::Key).concurrency(CONCURRENCY),
            Order::None => builder.ordering(Ordering::None).concurrency(CONCURRENCY),
        };
        let listener = match handling {
            Handling::Automatic => builder.handler(handlers::automatic),
            Handling::Manual => builder.handler(handlers::manual),
            Handling::Transactional => builder.transactional(true).handler(handlers::transactional),
            Handling::Blocked => builder.handler(handlers::blocked),
            Handling::Numbered => builder.handler(numbered::handle),
            Handling::NumberedTransactional => builder.transactional(true).handler(numbered::handle),
        };
        listener
            .on_assigned(|partitions| self.note_each(Kind::Assigned, partitions))
            .on_revoked(|partitions| self.note_each(Kind::Revoked, partitions))
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let (first, rest) = arguments.split_first().context("the setup is missing")?;
    if first == "request" {
        return requests::run(rest).await;
    }
    let setup: Setup = serde_json::from_str(first)?;
    let journal = Writer::open(&setup.folder);
    let service: &Service =
        Box::leak(Box::new(Service { setup, journal, unblocked: watch::Sender::new(false) }));
    reports::follow_log(service)?;

    let config = KafkaConfig::new(&service.setup.servers);
    let config =
        service.setup.properties.iter().fold(config, |config, (name, value)| config.set(name, value));
    let app = KafkaApp::new(config).state(service).listener(service.listener()).start().await?;
    tokio::spawn(reports::announce_full_window(app.handle()));

    let (input_closed, stop) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        stdin().lines().for_each(|_| _ = service.unblocked.send_replace(true));
        input_closed.send(())
    });
    match app.run_until(stop).await {
        Err(Error::Unfinished(left)) => {
            left.uncommitted.iter().for_each(|lost| service.note(Kind::Unsaved, lost.partition, 0))
        }
        other => other?,
    }
    Ok(())
}
