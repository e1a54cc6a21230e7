//! The text that is stored with a committed offset.
//!
//! It is `kl2 <incarnation> <offset>`, and then a space and a [`DoneMap`](super::done_map::DoneMap) if work was finished
//! beyond the offset. Where a broker has no topic ids, it is `kl1 <offset> <done map>` or nothing.

use std::fmt;

/// The most bytes that come before the done map.
pub(super) const PREFIX_BYTES: usize = 40;

/// Tells a topic from an earlier one of the same name. A commit names its topic, so it can reach a recreated one.
///
/// It keeps only the last few characters of the cluster id and of the topic id, to leave room for the done map.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Incarnation {
    cluster: String,
    topic: u32,
}

impl Incarnation {
    pub(crate) fn new(cluster_id: &str, topic_id: u128) -> Self {
        let cluster = cluster_id.chars().filter(char::is_ascii_alphanumeric).collect::<String>();
        Self { cluster: cluster[cluster.len().saturating_sub(6)..].to_owned(), topic: topic_id as u32 }
    }

    /// A mirror of a topic on another cluster has another id too, but its commits were copied there on purpose.
    pub(crate) fn was_replaced_by(&self, current: &Self) -> bool {
        self.cluster == current.cluster && self.topic != current.topic
    }

    fn parse(text: &str) -> Option<Self> {
        let (cluster, topic) = text.split_once(':')?;
        Some(Self { cluster: cluster.to_owned(), topic: u32::from_str_radix(topic, 16).ok()? })
    }
}

impl fmt::Display for Incarnation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{:08x}", self.cluster, self.topic)
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct CommitMetadata<'a> {
    pub(crate) incarnation: Option<Incarnation>,
    /// Empty if nothing was finished beyond the offset.
    pub(crate) done_map: &'a str,
}

impl<'a> CommitMetadata<'a> {
    /// Reads the metadata of a commit at `offset`.
    ///
    /// The result is empty if the metadata is from another client, is damaged, or is for another offset, as after a reset.
    pub(crate) fn decode(metadata: &'a [u8], offset: i64) -> Self {
        let parse = || {
            let (incarnation, rest) = match str::from_utf8(metadata).ok()?.split_once(' ')? {
                ("kl1", rest) => (None, rest),
                ("kl2", rest) => {
                    let (incarnation, rest) = rest.split_once(' ')?;
                    (Some(Incarnation::parse(incarnation)?), rest)
                }
                _ => return None,
            };
            let (written_for, done_map) = rest.split_once(' ').unwrap_or((rest, ""));
            (written_for.parse() == Ok(offset)).then_some(Self { incarnation, done_map })
        };
        parse().unwrap_or_default()
    }

    /// The metadata for a commit at `offset`.
    pub(crate) fn encode(&self, offset: i64) -> String {
        match (&self.incarnation, self.done_map) {
            (None, "") => String::new(),
            (None, done_map) => format!("kl1 {offset} {done_map}"),
            (Some(incarnation), "") => format!("kl2 {incarnation} {offset}"),
            (Some(incarnation), done_map) => format!("kl2 {incarnation} {offset} {done_map}"),
        }
    }
}

/// Whether a broker that allows `limit` bytes of metadata has room for an incarnation.
pub(crate) fn has_room_for_incarnation(limit: usize) -> bool {
    limit >= PREFIX_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metadata_reads_back_for_its_own_offset_only() {
        let incarnation = Incarnation::new("MkU3OEVBNTcwNTJE-DM2Qk", 0xffff_0123_abcd);
        for (incarnation, done_map, text) in [
            (Some(incarnation.clone()), "", "kl2 EDM2Qk:0123abcd 7"),
            (Some(incarnation), "9 0 A", "kl2 EDM2Qk:0123abcd 7 9 0 A"),
            (None, "9 0 A", "kl1 7 9 0 A"),
            (None, "", ""),
        ] {
            let metadata = CommitMetadata { incarnation, done_map };
            assert_eq!(metadata.encode(7), text);
            assert_eq!(CommitMetadata::decode(text.as_bytes(), 7), metadata);
            assert_eq!(CommitMetadata::decode(text.as_bytes(), 8), CommitMetadata::default());
            assert!(metadata.encode(i64::MAX).len() <= PREFIX_BYTES + done_map.len());
        }
    }

    #[test]
    fn foreign_metadata_is_ignored() {
        for metadata in [&b"bgAAAAEAAAAB"[..], b"\xff\xfe", b"kl2 5 9 0 _", b"kl2 a:z 5", b"kl3 a:1 5"] {
            assert_eq!(CommitMetadata::decode(metadata, 5), CommitMetadata::default());
        }
    }

    #[test]
    fn only_another_topic_on_the_same_cluster_replaces_one() {
        let old = Incarnation::new("east", 1);
        let replaces = |cluster, topic| old.was_replaced_by(&Incarnation::new(cluster, topic));
        assert_eq!([replaces("east", 1), replaces("east", 2), replaces("west", 2)], [false, true, false]);
    }
}
