//! The part of a commit's metadata that describes work finished beyond the committed offset.
//!
//! The text is `<end> <epoch> <body>`. Every record from the offset up to `end` is done, but for those that the body
//! lists. The body walks groups of six offsets, from the group that holds the offset: a character from `?` to `~` is a
//! bitmap of one group's unsettled offsets, and a decimal number skips that many groups with none. Settling a record
//! never makes the body longer, so a window that fits now always will.

use std::fmt::Write;

use super::commit_metadata::PREFIX_BYTES;

const GROUP: i64 = 6;
const EMPTY_BITMAP: u8 = b'?';

/// Kafka's default `offset.metadata.max.bytes`.
pub(crate) const DEFAULT_METADATA_LIMIT: usize = 4096;

/// The bytes reserved for the metadata's prefix, `end`, `epoch` and the body's first skip count.
const HEADER_BYTES: usize = PREFIX_BYTES + 56;

/// What an earlier owner of a partition had finished beyond its commit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct DoneMap {
    /// No record at or above this offset is done.
    pub(crate) end: i64,
    /// The leader epoch of the last record done. A newer one below `end` shows that the log was rewritten.
    pub(crate) epoch: i32,
    /// Ascending, and all below `end`.
    pub(crate) unsettled: Vec<i64>,
}

impl DoneMap {
    /// Reads the map of a commit at `offset`. `None` if it is empty or damaged.
    pub(crate) fn decode(text: &str, offset: i64) -> Option<Self> {
        let mut fields = text.splitn(3, ' ');
        let (end, epoch) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        let mut unsettled = Vec::new();
        let (mut group, mut passed) = (offset / GROUP, 0_i64);
        for symbol in fields.next()?.bytes() {
            match symbol {
                b'0'..=b'9' => passed = passed.checked_mul(10)?.checked_add(i64::from(symbol - b'0'))?,
                EMPTY_BITMAP..=b'~' => {
                    group = group.checked_add(std::mem::take(&mut passed))?;
                    let base = group.checked_add(1)?.checked_mul(GROUP)? - GROUP;
                    let bitmap = symbol - EMPTY_BITMAP;
                    unsettled.extend((0..GROUP).filter(|bit| bitmap >> bit & 1 == 1).map(|bit| base + bit));
                    group += 1;
                }
                _ => return None,
            }
        }
        let well_formed = passed == 0 && offset < end && unsettled.iter().all(|o| (offset..end).contains(o));
        well_formed.then_some(Self { end, epoch, unsettled })
    }

    pub(crate) fn is_done(&self, offset: i64) -> bool {
        offset < self.end && self.unsettled.binary_search(&offset).is_err()
    }

    /// The text for a commit at `offset` whose metadata may have `limit` bytes, and the `end` that it describes.
    ///
    /// Finished records that do not fit are left out, so the next owner handles them again. The text may be empty.
    pub(crate) fn encode(&self, offset: i64, limit: usize) -> (String, i64) {
        let mut body = String::new();
        let (mut end, mut next_group) = (self.end, offset / GROUP);
        let mut cost = 0;
        let mut previous = None;
        for group in self.unsettled.chunk_by(|a, b| a / GROUP == b / GROUP) {
            cost += step_cost(previous.replace(group[0]), group[0]);
            if cost > body_limit(limit) {
                end = group[0];
                break;
            }
            let passed = group[0] / GROUP - next_group;
            if passed > 0 {
                let _ = write!(body, "{passed}");
            }
            let bitmap: u8 = group.iter().map(|offset| 1 << (offset % GROUP)).sum();
            body.push(char::from(EMPTY_BITMAP + bitmap));
            next_group += passed + 1;
        }
        if end <= offset || body_limit(limit) == 0 {
            return (String::new(), offset);
        }
        (format!("{end} {} {body}", self.epoch), end)
    }
}

/// How much of metadata of `limit` bytes the body may take.
pub(crate) fn body_limit(limit: usize) -> usize {
    limit.saturating_sub(HEADER_BYTES)
}

/// The bytes that listing `offset` adds to a body whose last entry is `previous`.
#[inline]
pub(crate) fn step_cost(previous: Option<i64>, offset: i64) -> usize {
    match previous.map_or(1, |previous| offset / GROUP - previous / GROUP) {
        0 => 0,
        1 => 1,
        distance => 2 + (distance - 1).ilog10() as usize,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn maps() -> impl Strategy<Value = (i64, DoneMap)> {
        let steps = prop::collection::vec(prop_oneof![1..3_i64, 1..40_i64, 1..1_000_000_i64], 0..200);
        (0..i64::MAX / 2, steps, 1..50_i64, -1..9).prop_map(|(offset, steps, tail, epoch)| {
            let mut unsettled = vec![offset];
            for step in steps {
                unsettled.push(unsettled[unsettled.len() - 1] + step);
            }
            (offset, DoneMap { end: unsettled[unsettled.len() - 1] + tail, epoch, unsettled })
        })
    }

    proptest! {
        #[test]
        fn a_map_reads_back((offset, map) in maps()) {
            let (text, end) = map.encode(offset, DEFAULT_METADATA_LIMIT);
            prop_assert_eq!(end, map.end);
            prop_assert_eq!(DoneMap::decode(&text, offset), Some(map));
        }

        #[test]
        fn a_map_cut_to_fit_never_calls_unsettled_work_done((offset, map) in maps(), limit in 0..300_usize) {
            let (text, _) = map.encode(offset, limit);
            prop_assert!(text.is_empty() || PREFIX_BYTES + text.len() <= limit);
            if let Some(read) = DoneMap::decode(&text, offset) {
                prop_assert!(map.unsettled.iter().all(|offset| !read.is_done(*offset)));
            } else {
                prop_assert_eq!(text, "");
            }
        }

        #[test]
        fn settling_a_record_never_lengthens_the_map((offset, mut map) in maps(), which: prop::sample::Index) {
            let before = map.encode(offset, usize::MAX).0.len();
            prop_assume!(map.unsettled.len() > 1);
            map.unsettled.remove(1 + which.index(map.unsettled.len() - 1));
            prop_assert!(map.encode(offset, usize::MAX).0.len() <= before);
        }

        #[test]
        fn a_damaged_body_is_ignored_or_stays_inside_its_range(body in "[0-9?-~ ]{0,60}") {
            if let Some(map) = DoneMap::decode(&format!("90 0 {body}"), 12) {
                prop_assert!(map.unsettled.iter().all(|offset| (12..90).contains(offset)));
            }
        }
    }

    #[test]
    fn a_damaged_map_is_ignored() {
        for text in ["", "9", "5 0 _", "9 0 99999999999999999999@"] {
            assert_eq!(DoneMap::decode(text, 5), None);
        }
    }
}
