//! Times in options and in output. Without an offset they are UTC, as in Kafka's tools.

use anyhow::{Context, Result, ensure};
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{Span, Timestamp};

/// `2031-05-17T09:30:00.000`, with `Z` or an offset if wanted, or a date alone.
pub(super) fn moment(text: &str) -> Result<Timestamp> {
    let in_utc = || Offset::UTC.to_timestamp(text.parse::<DateTime>()?);
    text.parse()
        .or_else(|_| in_utc())
        .ok()
        .context("write it as 2031-05-17T09:30:00.000, with Z or +02:00 if need be")
}

/// The time that is `PT2H30M`, or `2h30m`, before now.
pub(super) fn ago(text: &str) -> Result<Timestamp> {
    let span: Span = text.parse().ok().context("write it as PT2H30M, P1D or 2h30m")?;
    ensure!(!span.is_negative(), "it counts back from now, so it has no sign");
    Ok(Timestamp::now().to_zoned_datetime(TimeZone::UTC).checked_sub(span)?.timestamp())
}

pub(super) fn moment_or_ago(text: &str) -> Result<Timestamp> {
    moment(text)
        .or_else(|_| ago(text))
        .ok()
        .context("write a time such as 2031-05-17T09:30:00, or an age such as 2h")
}

/// A record's timestamp, if it has one that a calendar can show.
pub(super) fn show(millis: i64) -> Option<String> {
    Timestamp::from_millisecond(millis).ok().filter(|_| millis >= 0).map(|time| format!("{time:.3}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_in_the_forms_that_kafka_takes() {
        for text in [
            "2023-11-14T22:13:20.000",
            "2023-11-14T22:13:20Z",
            "2023-11-15T00:13:20.000+02:00",
            "2023-11-14T21:13:20-0100",
        ] {
            assert_eq!(moment(text).unwrap().as_millisecond(), 1_700_000_000_000, "{text}");
        }
        assert_eq!(show(moment("2023-11-14").unwrap().as_millisecond()).unwrap(), "2023-11-14T00:00:00.000Z");
        assert!(moment("14/11/2023").is_err() && ago("-PT1H").is_err() && ago("soon").is_err());
        for text in ["P1DT2H", "26h"] {
            let then = ago(text).unwrap();
            assert_eq!((Timestamp::now().as_second() - then.as_second()) / 3600, 26);
        }
    }
}
