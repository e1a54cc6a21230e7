//! Length-prefixed frames, read from a stream and written to one.

use std::io::{self, IoSlice};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::api::Piece;

const LENGTH_BYTES: usize = 4;
/// How much is read while the next frame's length is unknown.
const READ_AHEAD_BYTES: usize = 4096;
/// The most memory that is reserved on the strength of a frame's claimed length. Beyond this, the buffer
/// grows in proportion to the bytes received.
const TRUSTED_BYTES: usize = 2 << 20;

/// The most bytes that a frame may have, and the setting that says so.
pub(super) type Limit = (usize, &'static str);

#[derive(Default)]
pub(super) struct Frames {
    buffer: BytesMut,
}

impl Frames {
    /// Completes if the client disconnects without sending more bytes.
    pub async fn wait_for_disconnect(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> io::Error {
        // Read into a separate array. The last frame still shares the buffer, so reading into that would
        // reallocate it.
        let mut start = [0; LENGTH_BYTES];
        if self.buffer.is_empty() {
            match stream.read(&mut start).await {
                Ok(0) => return io::ErrorKind::UnexpectedEof.into(),
                Ok(read) => self.buffer.extend_from_slice(&start[..read]),
                Err(error) => return error,
            }
        }
        std::future::pending().await
    }

    /// The next frame without its length. Fails with `UnexpectedEof` once the client has hung up.
    pub async fn next(&mut self, stream: &mut (impl AsyncRead + Unpin), limit: Limit) -> io::Result<Bytes> {
        loop {
            let wanted = match self.length(limit)? {
                None => READ_AHEAD_BYTES,
                Some(length) => match (LENGTH_BYTES + length).saturating_sub(self.buffer.len()) {
                    0 => return Ok(self.take(length)),
                    // Reading far into the next frame would mean moving those bytes later.
                    missing => missing.min(self.buffer.len().max(TRUSTED_BYTES)) + LENGTH_BYTES,
                },
            };
            self.buffer.reserve(wanted);
            if stream.read_buf(&mut (&mut self.buffer).limit(wanted)).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    fn length(&self, (limit, setting): Limit) -> io::Result<Option<usize>> {
        let Ok(claimed) = (&self.buffer[..]).try_get_i32() else { return Ok(None) };
        usize::try_from(claimed).ok().filter(|&length| length <= limit).map(Some).ok_or_else(|| {
            let reason = format!("a frame of {claimed} bytes is not within 0 to {limit} ({setting})");
            io::Error::new(io::ErrorKind::InvalidData, reason)
        })
    }

    fn take(&mut self, length: usize) -> Bytes {
        self.buffer.advance(LENGTH_BYTES);
        let frame = self.buffer.split_to(length).freeze();
        if length > TRUSTED_BYTES {
            // The buffer is reused from frame to frame, but one so large is not worth keeping.
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        frame
    }
}

/// Writes the pieces as one frame. Pieces that are on disk are read into memory one at a time.
pub(super) async fn write_frame(
    stream: &mut (impl AsyncWrite + Unpin),
    pieces: &[Piece<'_>],
) -> io::Result<()> {
    let length = i32::try_from(pieces.iter().map(Piece::len).sum::<usize>());
    let too_long = |_| io::Error::new(io::ErrorKind::InvalidData, "the reply would not fit a frame");
    let length = length.map_err(too_long)?.to_be_bytes();
    let mut unsent = Vec::with_capacity(pieces.len() + 1);
    unsent.push(IoSlice::new(&length));
    for piece in pieces {
        match piece {
            Piece::InMemory(bytes) => unsent.push(IoSlice::new(bytes)),
            Piece::OnDisk(file_records) => {
                let bytes = file_records.read().map_err(io::Error::other)?;
                let mut run = std::mem::take(&mut unsent);
                run.push(IoSlice::new(&bytes));
                write_all(stream, &mut run).await?;
            }
        }
    }
    write_all(stream, &mut unsent).await?;
    stream.flush().await
}

async fn write_all(stream: &mut (impl AsyncWrite + Unpin), mut unsent: &mut [IoSlice<'_>]) -> io::Result<()> {
    while !unsent.is_empty() {
        match stream.write_vectored(unsent).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            sent => IoSlice::advance_slices(&mut unsent, sent),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Limit = (100 << 20, "socket.request.max.bytes");

    #[tokio::test]
    async fn frames_come_out_whole_however_the_stream_is_cut() {
        let bodies = [0, 1, 4091, 4092, 4093, 3 << 20, 7].map(|length| vec![length as u8; length]);
        for piece in [3, 4096, 1 << 16] {
            let (mut client, mut server) = tokio::io::duplex(piece);
            let sent: Vec<_> = bodies.iter().filter(|body| body.len() < piece * 2000).cloned().collect();
            let write = async {
                for body in &sent {
                    client.write_i32(body.len() as i32).await.unwrap();
                    client.write_all(body).await.unwrap();
                }
                drop(client);
            };
            let read = async {
                let (mut frames, mut received) = (Frames::default(), Vec::new());
                while let Ok(frame) = frames.next(&mut server, LIMIT).await {
                    received.push(frame);
                }
                received
            };
            assert!(tokio::join!(write, read).1 == sent);
        }
    }

    #[tokio::test]
    async fn a_length_is_refused_or_doubted_before_room_is_made_for_it() {
        for claimed in [-1, 101 << 20, i32::MAX] {
            let error = Frames::default().next(&mut &claimed.to_be_bytes()[..], LIMIT).await.unwrap_err();
            assert!(error.to_string().contains("socket.request.max.bytes"), "{error}");
        }
        let mut frames = Frames::default();
        let error = frames.next(&mut &(100i32 << 20).to_be_bytes()[..], LIMIT).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof);
        assert!(frames.buffer.capacity() < 2 * TRUSTED_BYTES);
    }
}
