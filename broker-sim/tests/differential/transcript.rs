//! Every field of every reply in a run, one to a line: `step | path = value`.
//!
//! The protocol's types offer no reflection but `Debug`, so the fields come from its indented form.

use std::collections::BTreeMap;
use std::fmt;
use std::time::SystemTime;

/// The fields that tell the items of a list apart, best first. Such a list has no order in the protocol.
const IDENTITIES: &[&str] = &[
    "name",
    "topic",
    "topic_name",
    "topic_id",
    "group_id",
    "key",
    "resource_name",
    "member_id",
    "group_instance_id",
    "partition_index",
    "partition",
    "partition_id",
    "index",
    "api_key",
    "node_id",
    "broker_id",
];

/// Lists of structs whose order has meaning, although their items have names.
const ORDERED: &[&str] = &["synonyms", "batches", "records"];

/// Lists of plain values that stand for sets.
const SETS: &[&str] = &["partitions", "subscribed_topic_names"];

/// A timestamp this close to the present was taken from a broker's clock.
const RECENT_MS: u128 = 3_600_000;

pub struct Transcript {
    pub steps: Vec<Step>,
}

pub struct Step {
    pub name: String,
    pub fields: BTreeMap<String, String>,
}

impl Transcript {
    /// Takes each step's name and `{:#?}` text, and texts to replace in it.
    pub fn new(steps: Vec<(String, String)>, aliases: &[(String, String)]) -> Self {
        let step = |(name, text): (String, String)| {
            let text = aliases.iter().fold(text, |text, (id, alias)| text.replace(id, alias));
            let mut fields = BTreeMap::new();
            let (_, value) = Value::parse_all(&mut text.lines()).remove(0);
            value.flatten("reply", &mut fields);
            Step { name, fields }
        };
        Self { steps: steps.into_iter().map(step).collect() }
    }

    /// The reverse of `to_string`.
    pub fn parse(text: &str) -> Self {
        let mut steps: Vec<Step> = Vec::new();
        for line in text.lines() {
            let (name, field) = line.split_once(" | ").expect("a line names its step");
            let (path, value) = field.split_once(" = ").expect("and has a value");
            if steps.last().is_none_or(|step| step.name != name) {
                steps.push(Step { name: name.to_owned(), fields: BTreeMap::new() });
            }
            steps.last_mut().expect("pushed above").fields.insert(path.to_owned(), value.to_owned());
        }
        Self { steps }
    }
}

impl fmt::Display for Transcript {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for step in &self.steps {
            step.fields
                .iter()
                .try_for_each(|(path, value)| writeln!(f, "{} | {path} = {value}", step.name))?;
        }
        Ok(())
    }
}

enum Value {
    Plain(String),
    List(Vec<Value>),
    Struct(Vec<(String, Value)>),
}

impl Value {
    /// Reads `field: value` or bare values up to the closing bracket. `Some`, `Ok` and newtypes are seen through.
    fn parse_all<'a>(lines: &mut impl Iterator<Item = &'a str>) -> Vec<(String, Self)> {
        let mut items = Vec::new();
        while let Some(line) = lines.next() {
            let line = line.trim().trim_end_matches(',');
            if matches!(line, "}" | "]" | ")") {
                break;
            }
            let is_field = |(name, _): &(&str, &str)| name.chars().all(|c| c.is_alphanumeric() || c == '_');
            let (field, rest) = line.split_once(": ").filter(is_field).unwrap_or(("", line));
            let value = match rest.chars().last() {
                Some('{') => Self::Struct(Self::parse_all(lines)),
                Some(bracket @ ('[' | '(')) => {
                    let mut values: Vec<Self> =
                        Self::parse_all(lines).into_iter().map(|(_, value)| value).collect();
                    if bracket == '(' && values.len() == 1 { values.remove(0) } else { Self::List(values) }
                }
                _ if is_recent(rest) => Self::Plain("<now>".to_owned()),
                _ => Self::Plain(rest.to_owned()),
            };
            if (field, rest) != ("unknown_tagged_fields", "{}") {
                items.push((field.to_owned(), value));
            }
        }
        items
    }

    fn flatten(&self, path: &str, out: &mut BTreeMap<String, String>) {
        let is_one_of = |names: &[&str]| path.rsplit('.').next().is_some_and(|field| names.contains(&field));
        match self {
            Self::Plain(value) => _ = out.insert(path.to_owned(), value.clone()),
            Self::Struct(fields) => {
                fields.iter().for_each(|(field, value)| value.flatten(&format!("{path}.{field}"), out))
            }
            Self::List(items) => match items.iter().map(Self::plain).collect::<Option<Vec<_>>>() {
                Some(mut values) => {
                    if is_one_of(SETS) {
                        values.sort_unstable();
                    }
                    out.insert(path.to_owned(), format!("[{}]", values.join(", ")));
                }
                None => {
                    let mut seen = BTreeMap::<String, usize>::new();
                    for (index, item) in items.iter().enumerate() {
                        let identity = item.identity().filter(|_| !is_one_of(ORDERED));
                        let mut key = identity.unwrap_or_else(|| index.to_string());
                        let repeats = seen.entry(key.clone()).or_default();
                        key += &"'".repeat(*repeats);
                        *repeats += 1;
                        item.flatten(&format!("{path}[{key}]"), out);
                    }
                }
            },
        }
    }

    fn plain(&self) -> Option<&str> {
        if let Self::Plain(value) = self { Some(value) } else { None }
    }

    fn identity(&self) -> Option<String> {
        let Self::Struct(fields) = self else { return None };
        let value = |wanted: &&str| fields.iter().find(|(field, _)| field == wanted)?.1.plain();
        let identity =
            IDENTITIES.iter().filter_map(value).find(|value| !matches!(*value, "\"\"" | "None"))?;
        Some(identity.trim_matches('"').to_owned())
    }
}

fn is_recent(value: &str) -> bool {
    let now = SystemTime::UNIX_EPOCH.elapsed().expect("the clock is past 1970").as_millis();
    value.parse::<u128>().is_ok_and(|time| time.abs_diff(now) < RECENT_MS)
}
