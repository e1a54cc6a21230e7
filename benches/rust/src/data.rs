use std::time::Duration;

use serde::{Deserialize, Serialize};

const KEYS: usize = 10_000;
const VALUE_BYTES: usize = 100;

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

/// One key and one 100-byte JSON value for each of 10,000 users, made before the clock starts.
pub struct Samples(Vec<(String, String)>);

impl Samples {
    /// The first `records` records, which take the keys in turn.
    pub fn take(&self, records: u64) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().cycle().take(records as usize).map(|(key, value)| (key.as_str(), value.as_str()))
    }
}

impl Default for Samples {
    fn default() -> Self {
        let sample = |index: usize| {
            let key = format!("user-{index:05}");
            let fields =
                format!(r#"{{"id":{index},"user":"{key}","award":7,"price":19.5,"paid":true,"note":""#);
            let value = format!("{fields:x<width$}\"}}", width = VALUE_BYTES - 2);
            (key, value)
        };
        Self((0..KEYS).map(sample).collect())
    }
}

/// The handler of `listen-slow`. Tokio's timer rounds it up to about 6 ms.
pub async fn slow_work() {
    tokio::time::sleep(Duration::from_millis(5)).await;
}
