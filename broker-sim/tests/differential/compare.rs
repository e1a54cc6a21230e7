//! What counts as a difference between two transcripts.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::transcript::Transcript;

/// Fields that hold what a cluster picks by itself, or finds on its machine. Only whether they are set is compared.
const OWN_CHOICE: &[&str] = &["controller_id", "producer_id", "log_dir", "total_bytes", "usable_bytes"];

/// Fields that hold prose. broker-sim has its own wording, and may explain an error where Kafka does not.
const PROSE: &[&str] = &["error_message", "batch_index_error_message", "documentation"];

const ABSENT: &str = "(absent)";

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Difference {
    step: String,
    path: String,
    kafka: String,
    broker_sim: String,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { step, path, kafka, broker_sim } = self;
        write!(f, "{step} | {path}: Kafka {kafka:.200}, broker-sim {broker_sim:.200}")
    }
}

pub fn differences(kafka: &Transcript, broker_sim: &Transcript) -> BTreeSet<Difference> {
    let names =
        |transcript: &Transcript| transcript.steps.iter().map(|step| step.name.clone()).collect::<Vec<_>>();
    assert_eq!(names(kafka), names(broker_sim), "the transcripts are not of one script");
    let mut differences = BTreeSet::new();
    for (theirs, ours) in kafka.steps.iter().zip(&broker_sim.steps) {
        for path in theirs.fields.keys().chain(ours.fields.keys()) {
            let (path, kafka, broker_sim) = match (theirs.fields.get(path), ours.fields.get(path)) {
                (Some(kafka), Some(ours)) if agree(path, kafka, ours) => continue,
                (Some(kafka), Some(ours)) => (path.as_str(), kafka.as_str(), ours.as_str()),
                _ => {
                    let part = lone_part(path, &theirs.fields, &ours.fields);
                    (part, summary(part, &theirs.fields), summary(part, &ours.fields))
                }
            };
            let [step, path, kafka, broker_sim] = [&theirs.name, path, kafka, broker_sim].map(str::to_owned);
            differences.insert(Difference { step, path, kafka, broker_sim });
        }
    }
    differences
}

fn agree(path: &str, kafka: &str, ours: &str) -> bool {
    let field = path.rsplit('.').next().unwrap_or(path);
    let is_set = |value| !matches!(value, "None" | "\"\"" | "-1");
    kafka == ours || is_set(ours) && (PROSE.contains(&field) || OWN_CHOICE.contains(&field) && is_set(kafka))
}

/// The shortest start of `path` that the sides disagree on, so that a missing item is reported once, not field by field.
fn lone_part<'a>(path: &'a str, one: &BTreeMap<String, String>, other: &BTreeMap<String, String>) -> &'a str {
    let ends = path.match_indices(['[', ']']).map(|(at, bracket)| if bracket == "]" { at + 1 } else { at });
    let mut parts = ["reply".len()].into_iter().chain(ends).map(|end| &path[..end]);
    parts.find(|part| summary(part, one) != summary(part, other)).unwrap_or(path)
}

fn summary<'a>(part: &str, fields: &'a BTreeMap<String, String>) -> &'a str {
    match fields.get(part) {
        Some(value) => value,
        None if fields.keys().any(|path| path.starts_with(part)) => "(present)",
        None => ABSENT,
    }
}

#[test]
fn a_changed_field_and_a_missing_item_are_found_whatever_the_order() {
    use kafka_protocol::messages::DeleteTopicsResponse;
    use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;

    let transcript = |results: &[(&str, i16, &str)]| {
        let results = results.iter().map(|(name, code, message)| {
            DeletableTopicResult::default()
                .with_name(Some(wire::text(name)))
                .with_error_code(*code)
                .with_error_message(Some(wire::text(message)))
        });
        let reply = DeleteTopicsResponse::default().with_responses(results.collect());
        Transcript::parse(&Transcript::new(vec![("delete".into(), format!("{reply:#?}"))], &[]).to_string())
    };
    let kafka = transcript(&[("a", 3, "Unknown."), ("b", 0, ""), ("c", 0, "")]);
    let ours = transcript(&[("b", 17, ""), ("a", 3, "no such topic")]);
    assert_eq!(
        differences(&kafka, &ours).iter().map(Difference::to_string).collect::<Vec<_>>(),
        [
            "delete | reply.responses[b].error_code: Kafka 0, broker-sim 17",
            "delete | reply.responses[c]: Kafka (present), broker-sim (absent)"
        ]
    );
}
