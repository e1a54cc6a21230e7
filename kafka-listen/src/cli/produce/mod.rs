//! `produce`, modelled on `kafka-console-producer`.

mod input;
mod syntax;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, value_parser};
use serde_json::json;

use self::input::Lines;
use self::syntax::Syntax;
use super::connection::{Connection, connect};
use super::output::{Output, note};
use super::properties::Property;
use super::selection::{self, topic_name};
use super::stop::Interrupt;
use crate::client::thread::on_thread;
use crate::config::KafkaConfig;
use crate::error::SendError;
use crate::producer::KafkaTemplate;
use crate::record::{Headers, ProducerRecord, TopicName};

/// After this many failures, the rest are counted but not printed.
const FAILURES_SHOWN: u64 = 10;

/// How long a broker has to auto-create a missing topic.
const AUTO_CREATION_MS: u32 = 5_000;

#[derive(Args)]
pub(super) struct Produce {
    /// Where the records go
    #[arg(long, short, value_parser = topic_name)]
    topic: TopicName,
    /// The partition of every record [default: by its key, or any]
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// The key of every record that has none of its own
    #[arg(long)]
    key: Option<String>,
    /// A header for every record
    #[arg(long, value_name = "NAME=VALUE")]
    header: Vec<Property>,
    /// How a line is read: parse.key, parse.headers, key.separator, headers.delimiter, headers.separator,
    /// headers.key.separator, null.marker, ignore.error
    #[arg(long, value_name = "KEY=VALUE", visible_alias = "property")]
    reader_property: Vec<Property>,
    /// Keep a byte-order mark, and the carriage return at the end of a line
    #[arg(long)]
    raw: bool,
    /// Wait for each record to be confirmed before reading the next, and stop at the first that is not
    #[arg(long)]
    sync: bool,
    /// Sets compression.type
    #[arg(long, value_name = "CODEC", num_args = 0..=1, default_missing_value = "gzip")]
    #[arg(value_parser = ["none", "gzip", "snappy", "lz4", "zstd"])]
    compression_codec: Option<String>,
    /// Sets acks
    #[arg(long, value_name = "ACKS", allow_negative_numbers = true)]
    request_required_acks: Option<String>,
    /// Sets batch.size
    #[arg(long, value_name = "BYTES")]
    batch_size: Option<u32>,
    /// Sets linger.ms
    #[arg(long, value_name = "MS")]
    timeout: Option<u32>,
    /// Sets request.timeout.ms
    #[arg(long, value_name = "MS")]
    request_timeout_ms: Option<u32>,
    /// Sets retries
    #[arg(long, value_name = "N")]
    message_send_max_retries: Option<u32>,
}

#[derive(Default)]
struct SendCounts {
    sent: AtomicU64,
    confirmed: AtomicU64,
    failed: AtomicU64,
    /// No more lines are to be read.
    halted: AtomicBool,
}

impl SendCounts {
    fn fail(&self, line: u64, error: &dyn std::fmt::Display) {
        if self.failed.fetch_add(1, SeqCst) < FAILURES_SHOWN {
            note(format_args!("error: line {line}: {error}"));
        }
    }
}

impl Produce {
    pub(super) async fn run(self, connection: &Connection, out: Output) -> Result<()> {
        let syntax = Syntax::new(&self.reader_property)?;
        let config = self.with_options(connection.config()?);
        config.validate()?;
        let admin = connect(&config).await?;
        if let Some(partition) = self.partition {
            let layouts = admin.layouts(std::slice::from_ref(&self.topic)).await?;
            selection::partition(&layouts, &self.topic, partition)?;
        }
        drop(admin);
        let longest_line = syntax.longest_line(config.producer_settings()?.max_record_bytes);
        let (template, counts) = (KafkaTemplate::new(&config).await?, Arc::new(SendCounts::default()));

        let (mut stop, topic) = (Interrupt::on_signal()?, self.topic.clone());
        let (sender, counts_for_sender) = (template.clone(), Arc::clone(&counts));
        // A read from a terminal cannot be cancelled, so it runs on a thread that is abandoned on a signal.
        let reading = on_thread(move |_| {
            let lines = Lines::new(io::stdin().lock(), longest_line, self.raw);
            Ok(self.send_lines(lines, &syntax, &sender, &counts_for_sender))
        });
        let read = tokio::select! {
            read = reading => read?,
            () = stop.asked() => {
                counts.halted.store(true, SeqCst);
                if io::stdin().is_terminal() { Ok(()) } else { Err(anyhow::anyhow!("interrupted before the end of the input")) }
            }
        };
        template.flush().await;

        let (confirmed, sent) = (counts.confirmed.load(SeqCst), counts.sent.load(SeqCst));
        out.print(
            &json!({ "topic": topic, "confirmed": confirmed, "failed": sent - confirmed }),
            String::new,
        )?;
        let shortfall = || format!("{} of {sent} records were not confirmed", sent - confirmed);
        match read {
            Ok(()) if confirmed == sent => Ok(()),
            Ok(()) => bail!(shortfall()),
            Err(error) if confirmed == sent => {
                bail!("{error:#}; the {sent} records before that were confirmed")
            }
            Err(error) => bail!("{}; {error:#}", shortfall()),
        }
    }

    fn with_options(&self, mut config: KafkaConfig) -> KafkaConfig {
        let number = |given: Option<u32>| given.map(|number| number.to_string());
        for (name, given) in [
            ("compression.type", self.compression_codec.clone()),
            ("acks", self.request_required_acks.clone()),
            ("batch.size", number(self.batch_size)),
            ("linger.ms", number(self.timeout)),
            ("request.timeout.ms", number(self.request_timeout_ms)),
            ("retries", number(self.message_send_max_retries)),
        ] {
            config = given.into_iter().fold(config, |config, value| config.set(name, value));
        }
        let config = with_default(config, "client.id", "console-producer");
        with_default(config, "topic.metadata.propagation.max.ms", AUTO_CREATION_MS)
    }

    fn send_lines(
        &self,
        mut lines: Lines<impl io::BufRead>,
        syntax: &Syntax,
        template: &KafkaTemplate,
        counts: &Arc<SendCounts>,
    ) -> Result<()> {
        let common: Headers =
            self.header.iter().map(|it| (it.key.as_bytes(), Some(it.value.as_bytes()))).collect();
        let prompts = io::stdin().is_terminal() && io::stderr().is_terminal();
        for number in 1.. {
            if prompts {
                let _ = io::Write::write_all(&mut io::stderr(), b">");
            }
            let Some(line) = lines.next()? else { break };
            ensure!(!counts.halted.load(SeqCst), "line {number} and those after it were not sent");
            let Ok(line) = line else {
                counts.sent.fetch_add(1, SeqCst);
                counts.fail(number, &"it is too long for a record; `max.request.size` sets the limit");
                counts.halted.fetch_or(self.sync, SeqCst);
                continue;
            };
            let parsed = syntax.parse(line, common.clone()).with_context(|| format!("line {number}"))?;
            let key = parsed.key.or(self.key.as_deref().map(str::as_bytes));
            let record = ProducerRecord::new(&self.topic, parsed.value).key(key).headers(parsed.headers);

            counts.sent.fetch_add(1, SeqCst);
            let (on_success, on_failure, is_sync) = (Arc::clone(counts), Arc::clone(counts), self.sync);
            let queued =
                template.send_record(ProducerRecord { partition: self.partition, ..record }).add_callback(
                    move |_| _ = on_success.confirmed.fetch_add(1, SeqCst),
                    move |error| {
                        // Any failure other than the size would also hit the next record.
                        on_failure
                            .halted
                            .fetch_or(is_sync || !matches!(error, SendError::TooLarge { .. }), SeqCst);
                        on_failure.fail(number, &error);
                    },
                );
            if self.sync { pollster::block_on(template.flush()) } else { queued.wait() }
        }
        Ok(())
    }
}

/// Sets a producer property, unless the user has set it.
fn with_default(config: KafkaConfig, name: &str, value: impl ToString) -> KafkaConfig {
    if config.get(name).is_some() { config } else { config.set(format!("producer.{name}"), value) }
}
