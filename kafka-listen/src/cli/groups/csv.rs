//! The lines of `--export` and `--from-file`: `topic,partition,offset`, after `group,` if there are several groups.

use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::cli::selection::topic_name;
use crate::record::TopicPartition;

/// Where one group is to read one partition from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(super) struct Move {
    /// `None` in a file that is for any group.
    pub(super) group: Option<String>,
    #[serde(flatten)]
    pub(super) name: TopicPartition,
    pub(super) new_offset: i64,
}

pub(super) fn line(Move { group, name, new_offset }: &Move, with_group: bool) -> String {
    let group = match group.as_ref().filter(|_| with_group) {
        Some(group) if group.contains([',', '"']) => format!("\"{}\",", group.replace('"', "\"\"")),
        Some(group) => format!("{group},"),
        None => String::new(),
    };
    format!("{group}{},{},{new_offset}\n", name.topic, name.partition)
}

pub(super) fn read(path: &Path) -> Result<Vec<Move>> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let lines =
        text.trim_start_matches('\u{feff}').lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    let read = |(line, number): (&str, u64)| {
        parse(line).with_context(|| {
            format!("line {number} of {} is not [group,]topic,partition,offset", path.display())
        })
    };
    lines.map(read).collect()
}

/// From the right, since only the group can have a comma in it.
fn parse(line: &str) -> Option<Move> {
    let unquoted = |field: &str| match field.trim().strip_prefix('"').and_then(|rest| rest.strip_suffix('"'))
    {
        Some(inner) => inner.replace("\"\"", "\""),
        None => field.trim().to_owned(),
    };
    let mut fields = line.rsplitn(4, ',').map(unquoted);
    let (new_offset, partition) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
    let name = TopicPartition::new(topic_name(&fields.next()?).ok()?, partition);
    Some(Move { group: fields.next(), name, new_offset })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_reads_back_whatever_the_group_is_called() {
        for group in [None, Some("plain"), Some("a,\"b\"")] {
            let written = Move {
                group: group.map(str::to_owned),
                name: TopicPartition::new("orders", 2),
                new_offset: 80,
            };
            assert_eq!(parse(line(&written, true).trim_end()), Some(written));
        }
        assert_eq!([parse("orders,2"), parse("TOPIC,PARTITION,OFFSET")], [None, None]);
    }
}
