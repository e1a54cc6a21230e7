//! Where the records are and who reads them, for a test whose output has not come.
//!
//! Such output has most often gone to a dead-letter topic or a misspelt one, or its listener is not running.

use broker_sim::{Cluster, Record};

use crate::app::AppHandle;
use crate::consumer::Container;

/// The most dead letters of one topic whose errors are quoted.
const QUOTED: usize = 3;

pub(super) fn describe(cluster: &Cluster, apps: &[AppHandle]) -> Vec<String> {
    let readers: Vec<&Container> = apps.iter().flat_map(AppHandle::containers).collect();
    let mut findings = Vec::new();
    if readers.is_empty() {
        findings.push("there is no listener; was the app dropped, or never started?".to_owned());
    }
    let topics: Vec<_> = cluster.topics().into_iter().filter(|topic| !topic.internal).collect();
    for topic in topics.iter().map(|topic| &topic.name) {
        let Ok(records) = cluster.records(topic) else { continue };
        let theirs = readers.iter().filter(|reader| reader.settings().is_source(topic));
        let names: Vec<String> = theirs.map(|reader| name_of(reader)).collect();
        let read_by = if names.is_empty() { String::new() } else { format!(", for {}", names.join(" and ")) };
        if !records.is_empty() || !names.is_empty() {
            findings.push(format!("`{topic}` has {} record(s){read_by}", records.len()));
        }
        findings.extend(records.iter().filter_map(|record| dead_letter(topic, record)).take(QUOTED));
    }
    for reader in readers {
        if !topics.iter().any(|topic| reader.settings().is_source(&topic.name)) {
            findings.push(format!("nothing has been sent to the topics of listener {}", name_of(reader)));
        }
    }
    findings
}

fn name_of(listener: &Container) -> String {
    format!("`{}`{}", listener.id(), if listener.is_running() { "" } else { " (not running)" })
}

fn dead_letter(topic: &str, record: &Record) -> Option<String> {
    let text = |name: &str| record.header(&format!("kafka_dlt-{name}")).map(String::from_utf8_lossy);
    let (origin, error) =
        (text("original-topic")?, text("exception-message").or_else(|| text("key-exception-message"))?);
    Some(format!(
        "offset {} of {topic}-{} is a dead letter from `{origin}`: {error}",
        record.offset, record.partition
    ))
}
