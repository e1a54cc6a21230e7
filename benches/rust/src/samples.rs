use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Trial;

/// The most distinct values, and the most bytes that they take.
const POOL_VALUES: usize = 10_000;
const POOL_BYTES: usize = 16 << 20;

/// What each record of the `headers` shape carries.
pub const HEADERS: [(&str, &str); 3] = [
    ("tenant", "north"),
    ("content-type", "application/json"),
    ("request-id", "4bf92f3577b34da6a3ce929d0e0e4736"),
];

/// The six fields that every value holds.
#[derive(Debug, Deserialize, Serialize)]
pub struct Invoice {
    pub id: u64,
    pub user: String,
    pub award: u32,
    pub price: f64,
    pub paid: bool,
    pub note: String,
}

/// The keys and values of a trial, made before the clock starts.
pub struct Samples {
    keys: Vec<String>,
    values: Vec<String>,
    records: usize,
}

impl Samples {
    pub fn new(trial: &Trial) -> Self {
        let values = (POOL_BYTES / trial.size).clamp(1, POOL_VALUES);
        Self {
            keys: (0..trial.keys).map(key).collect(),
            values: (0..values).map(|index| value(index, trial.size)).collect(),
            records: trial.records as usize,
        }
    }

    /// The trial's records, which take the keys and the values in turn.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let pairs = self.keys.iter().cycle().zip(self.values.iter().cycle());
        pairs.take(self.records).map(|(key, value)| (key.as_str(), value.as_str()))
    }
}

fn key(index: usize) -> String {
    format!("user-{index:05}")
}

/// An [`Invoice`] with its note padded to the size, or digits where that does not fit.
fn value(index: usize, size: usize) -> String {
    let fields =
        format!(r#"{{"id":{index},"user":"{}","award":7,"price":19.5,"paid":true,"note":""#, key(index));
    match size.checked_sub(fields.len() + 2) {
        Some(padding) => format!("{fields}{}\"}}", "x".repeat(padding)),
        None => format!("{index:0size$}"),
    }
}

/// The handler of `listen-slow`. Tokio's timer rounds it up to about 6 ms.
pub async fn slow_work() {
    tokio::time::sleep(Duration::from_millis(5)).await;
}
