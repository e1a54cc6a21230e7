//! An encoded reply, ready to be sent.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::Encodable;

use crate::log::FileRecords;

/// What the connection does after a request has been handled.
pub(crate) enum Outcome {
    Reply(Reply),
    /// The client expects no reply.
    NoResponse,
    /// The connection is closed, for this reason.
    Close(String),
}

impl Outcome {
    pub(super) fn reply(response: &impl Encodable, version: i16) -> Outcome {
        let mut reply = Reply::default();
        reply.put(response, version).map_or_else(Outcome::Close, |()| Outcome::Reply(reply))
    }
}

/// A response without its header. Record batches are attached, not copied in.
#[derive(Default)]
pub(crate) struct Reply {
    pub(super) fields: Vec<u8>,
    /// Each run of batches, with the position in `fields` at which it is inserted.
    attached: Vec<(usize, Batches)>,
}

#[derive(Clone)]
pub(super) enum Batches {
    InMemory(Bytes),
    OnDisk(FileRecords),
}

/// A contiguous part of a response's bytes.
pub(crate) enum Piece<'a> {
    InMemory(&'a [u8]),
    OnDisk(&'a FileRecords),
}

impl Piece<'_> {
    pub fn len(&self) -> usize {
        match self {
            Piece::InMemory(bytes) => bytes.len(),
            Piece::OnDisk(file_records) => file_records.len(),
        }
    }
}

impl Reply {
    pub(super) fn put(&mut self, message: &impl Encodable, version: i16) -> Result<(), String> {
        message
            .encode(&mut self.fields, version)
            .map_err(|error| format!("a reply cannot be encoded: {error}"))
    }

    pub(super) fn attach(&mut self, batches: Batches) {
        self.attached.push((self.fields.len(), batches));
    }

    /// The reply's bytes, in order.
    pub fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        let mut sent = 0;
        let ends = self.attached.iter().map(|(at, batches)| match batches {
            Batches::InMemory(bytes) => (*at, Piece::InMemory(bytes)),
            Batches::OnDisk(file_records) => (*at, Piece::OnDisk(file_records)),
        });
        ends.chain([(self.fields.len(), Piece::InMemory(&[]))])
            .flat_map(move |(at, batches)| {
                [Piece::InMemory(&self.fields[std::mem::replace(&mut sent, at)..at]), batches]
            })
            .filter(|piece| piece.len() > 0)
    }
}

/// The result's error code, or 0 for success.
pub(super) fn code<T>(result: Result<T, ResponseError>) -> i16 {
    result.err().map_or(0, |error| error.code())
}
