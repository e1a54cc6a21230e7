//! Arguments that are written the same way on the command line, in a query string and in JSON.

use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A duration, written with its unit.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct DurationArg(pub Duration);

impl FromStr for DurationArg {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        humantime::parse_duration(text)
            .map(DurationArg)
            .map_err(|_| format!("{text:?} is not a duration such as 500ms or 2h"))
    }
}

impl TryFrom<String> for DurationArg {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<DurationArg> for String {
    fn from(span: DurationArg) -> Self {
        humantime::format_duration(span.0).to_string()
    }
}

/// Broker ids, as `2,0,1` or as a JSON array.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "WrittenBrokers")]
pub(crate) struct Brokers(pub Vec<i32>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "brokers must be given as \"2,0,1\" or [2, 0, 1]")]
enum WrittenBrokers {
    Array(Vec<i32>),
    Text(String),
}

impl FromStr for Brokers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let ids: Result<_, _> = text.split(',').map(|id| id.trim().parse()).collect();
        ids.map(Brokers).map_err(|_| format!("{text:?} is not a list of broker ids such as 2,0,1"))
    }
}

impl TryFrom<WrittenBrokers> for Brokers {
    type Error = String;

    fn try_from(written: WrittenBrokers) -> Result<Self, String> {
        match written {
            WrittenBrokers::Array(ids) => Ok(Brokers(ids)),
            WrittenBrokers::Text(text) => text.parse(),
        }
    }
}
