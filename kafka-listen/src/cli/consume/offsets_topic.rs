//! The commits in `__consumer_offsets`, as the JSON of Kafka's `OffsetsMessageFormatter`.

use anyhow::{Context, Result};
use bytes::Buf;
use serde_json::{Value, json};

use crate::cli::json::push_line;
use crate::record::RawRecord;

/// The record types from here up are about membership.
const FIRST_OTHER_TYPE: i16 = 2;

/// From this version of a commit on, the length of a string is a varint.
const FIRST_COMPACT_VERSION: i16 = 4;

/// Adds nothing for a record that is not about a commit.
pub(super) fn push(record: RawRecord<'_>, buffer: &mut Vec<u8>) -> Result<()> {
    const FAILURE: &str = "it is not a commit that this version can read";
    let mut key = record.key().unwrap_or_default();
    let kind = key.try_get_i16().ok().context(FAILURE)?;
    if kind >= FIRST_OTHER_TYPE {
        return Ok(());
    }
    let value = record.value().map(|value| commit(value).context(FAILURE)).transpose()?;
    let key = json!({ "type": kind, "data": partition(key).context(FAILURE)? });
    Ok(push_line(buffer, &json!({ "key": key, "value": value }))?)
}

fn partition(mut key: &[u8]) -> Option<Value> {
    let (group, topic) = (string(&mut key, false)?, string(&mut key, false)?);
    Some(json!({ "group": group, "topic": topic, "partition": key.try_get_i32().ok()? }))
}

fn commit(mut value: &[u8]) -> Option<Value> {
    let version = value.try_get_i16().ok().filter(|version| (0..=FIRST_COMPACT_VERSION).contains(version))?;
    let mut data = json!({ "offset": value.try_get_i64().ok()? });
    if version >= 3 {
        data["leaderEpoch"] = value.try_get_i32().ok()?.into();
    }
    data["metadata"] = string(&mut value, version >= FIRST_COMPACT_VERSION)?.into();
    data["commitTimestamp"] = value.try_get_i64().ok()?.into();
    Some(json!({ "version": version, "data": data }))
}

fn string(bytes: &mut &[u8], is_compact: bool) -> Option<String> {
    let length = if is_compact {
        let digits = bytes.split_off(..=bytes.iter().take(3).position(|byte| byte & 0x80 == 0)?)?;
        digits.iter().rfold(0, |number, byte| number << 7 | usize::from(byte & 0x7f)).checked_sub(1)?
    } else {
        bytes.try_get_i16().ok()?.try_into().ok()?
    };
    Some(String::from_utf8_lossy(bytes.split_off(..length)?).into_owned())
}
