//! The lines of `--export` and `--from-file`: `topic,partition,offset`, after `group,` if there are several groups.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::cli::selection::topic_name;
use crate::record::TopicPartition;

/// Where one group is to read one partition from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(super) struct OffsetReset {
    /// `None` in a file that is for any group.
    pub(super) group: Option<String>,
    #[serde(flatten)]
    pub(super) name: TopicPartition,
    pub(super) new_offset: i64,
}

pub(super) fn line(OffsetReset { group, name, new_offset }: &OffsetReset, with_group: bool) -> String {
    let group = match group.as_ref().filter(|_| with_group) {
        Some(group) if group.contains([',', '"']) => format!("\"{}\",", group.replace('"', "\"\"")),
        Some(group) => format!("{group},"),
        None => String::new(),
    };
    format!("{group}{},{},{new_offset}\n", name.topic, name.partition)
}

pub(super) fn read(path: &Path) -> Result<Vec<OffsetReset>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    // A byte-order mark selects UTF-16, which PowerShell writes when it redirects `--export`.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "cannot read {}: it is not UTF-8 text", path.display());
    let lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    let read = |(line, number): (&str, u64)| {
        parse(line).with_context(|| {
            format!("line {number} of {} is not [group,]topic,partition,offset", path.display())
        })
    };
    lines.map(read).collect()
}

/// Splits the line from the right, since only the group can contain a comma.
fn parse(line: &str) -> Option<OffsetReset> {
    let unquoted = |field: &str| match field.trim().strip_prefix('"').and_then(|rest| rest.strip_suffix('"'))
    {
        Some(inner) => inner.replace("\"\"", "\""),
        None => field.trim().to_owned(),
    };
    let mut fields = line.rsplitn(4, ',').map(unquoted);
    let (new_offset, partition) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
    let name = TopicPartition::new(topic_name(&fields.next()?).ok()?, partition);
    Some(OffsetReset { group: fields.next(), name, new_offset })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_reads_back_whatever_the_group_is_called() {
        for group in [None, Some("plain"), Some("a,\"b\"")] {
            let written = OffsetReset {
                group: group.map(str::to_owned),
                name: TopicPartition::new("orders", 2),
                new_offset: 80,
            };
            assert_eq!(parse(line(&written, true).trim_end()), Some(written));
        }
        assert_eq!([parse("orders,2"), parse("TOPIC,PARTITION,OFFSET")], [None, None]);
    }

    #[test]
    fn a_file_is_utf_8_or_has_a_byte_order_mark() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read_back = |bytes: &[u8]| std::fs::write(&file, bytes).map(|()| read(file.path())).unwrap();
        let (text, expected) = ("\u{feff}grüppe,orders,2,80\r\n", [parse("grüppe,orders,2,80").unwrap()]);
        assert_eq!(read_back(text.as_bytes()).unwrap(), expected);
        assert_eq!(
            read_back(&Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))).unwrap(),
            expected
        );
        assert!(
            read_back(b"gr\xfcppe,orders,2,80").unwrap_err().to_string().ends_with("it is not UTF-8 text")
        );
    }
}
