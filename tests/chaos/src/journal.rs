//! One file to which every process of a run appends what it does, so that all events have one order.

use std::fmt;
use std::fs::File;
use std::io::Write;
use std::path::Path;

/// Divides the page size. The kernel can cut a write short at SIGKILL only between pages, so no line is ever torn.
const LINE_BYTES: usize = 32;
const FILE: &str = "journal";

/// What happened. The first group is about a record, the second about a partition, the third about a member, and the
/// last about the logs, which only [`History`](crate::check::history::History) follows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A handler call began.
    Start,
    /// The call ended in a failure that is to be retried.
    Fail,
    /// The call ended in a permanent failure.
    Poison,
    /// The call ended, and the record is about to be settled.
    Done,
    /// The call ended, and kept its acknowledgment for later.
    Defer,
    /// That acknowledgment is about to be given.
    LateAck,
    /// `Acknowledgment::commit` has confirmed the record.
    Stored,
    /// The dead-letter topic holds a copy of the record.
    DeadLetter,

    /// The assignment hook ran.
    Assigned,
    /// The revocation hook ran.
    Revoked,
    /// The member reported that its last commit for the partition failed.
    Unsaved,
    /// The broker gave this as the group's committed offset.
    Committed,

    /// The member reported that the group had moved on without it.
    Evicted,
    /// The member reported that it could not finish its work by the drain deadline.
    Overdue,
    /// The member has died of SIGKILL.
    Killed,
    /// The member has shut down.
    Exited,

    /// The test wrote the record with this number.
    Written,
    /// The topic was deleted.
    Deleted,
    /// The partition lost its records from this offset on.
    Truncated,
}

const KINDS: [Kind; 19] = {
    use Kind::*;
    [
        Start, Fail, Poison, Done, Defer, LateAck, Stored, DeadLetter, Assigned, Revoked, Unsaved, Committed,
        Evicted, Overdue, Killed, Exited, Written, Deleted, Truncated,
    ]
};

/// One line of the journal. A field that its kind has no use for is 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Event {
    pub member: u16,
    pub kind: Kind,
    pub partition: i32,
    pub offset: i64,
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:>4} {:<10} {:>4} {:>10}",
            self.member,
            format!("{:?}", self.kind),
            self.partition,
            self.offset
        )
    }
}

/// Reads events in the journal's form, at any spacing. Panics on anything else.
pub fn parse(text: &str) -> Vec<Event> {
    let kinds = KINDS.map(|kind| (format!("{kind:?}"), kind));
    let event = |line: &str| {
        let mut words = line.split_ascii_whitespace();
        let (member, name) = (words.next()?.parse().ok()?, words.next()?);
        let kind = kinds.iter().find(|(known, _)| known == name)?.1;
        Some(Event {
            member,
            kind,
            partition: words.next()?.parse().ok()?,
            offset: words.next()?.parse().ok()?,
        })
    };
    text.lines().map(|line| event(line).unwrap_or_else(|| panic!("{line:?} is no event"))).collect()
}

/// Appends to the journal of a run.
#[derive(Debug)]
pub struct Writer(File);

impl Writer {
    pub fn open(folder: &Path) -> Self {
        Self(File::options().create(true).append(true).open(folder.join(FILE)).expect("the journal opens"))
    }

    /// The event is in the file when this returns, whatever then happens to the process.
    pub fn note(&self, member: u16, kind: Kind, partition: i32, offset: i64) {
        let line = format!("{}\n", Event { member, kind, partition, offset });
        assert_eq!(line.len(), LINE_BYTES);
        (&self.0).write_all(line.as_bytes()).expect("the journal takes a line");
    }
}

/// Follows the journal of a run as it grows.
#[derive(Debug)]
pub struct Reader(File);

impl Reader {
    pub fn open(folder: &Path) -> Self {
        Self(File::open(folder.join(FILE)).expect("the journal exists"))
    }

    /// The events since the last call.
    pub fn news(&mut self) -> Vec<Event> {
        parse(&std::io::read_to_string(&self.0).expect("the journal is text"))
    }
}
