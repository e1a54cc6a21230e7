//! An encoded reply, ready to be sent.

use std::io::IoSlice;

use bytes::Bytes;
use kafka_protocol::protocol::Encodable;

/// What becomes of a request.
pub(crate) enum Outcome {
    Reply(Reply),
    /// The client expects no reply.
    Silence,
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
    /// Each with the place in `fields` where it belongs.
    attached: Vec<(usize, Bytes)>,
}

impl Reply {
    pub(super) fn put(&mut self, message: &impl Encodable, version: i16) -> Result<(), String> {
        message
            .encode(&mut self.fields, version)
            .map_err(|error| format!("a reply cannot be encoded: {error}"))
    }

    pub(super) fn attach(&mut self, batches: Bytes) {
        self.attached.push((self.fields.len(), batches));
    }

    /// The reply's bytes, in order.
    pub fn pieces(&self) -> impl Iterator<Item = IoSlice<'_>> {
        let mut sent = 0;
        let ends = self.attached.iter().map(|(at, batches)| (*at, &batches[..]));
        ends.chain([(self.fields.len(), &[][..])])
            .flat_map(move |(at, batches)| [&self.fields[std::mem::replace(&mut sent, at)..at], batches])
            .filter(|piece| !piece.is_empty())
            .map(IoSlice::new)
    }
}
