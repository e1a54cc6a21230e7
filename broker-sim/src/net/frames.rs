//! Cutting a stream into length-prefixed frames.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

const LENGTH_BYTES: usize = 4;
/// What is asked for while the length of the next frame is unknown.
const READ_AHEAD_BYTES: usize = 4096;
/// The most room that is made on a client's word alone. Beyond it, room grows with what has arrived.
const TRUSTED_BYTES: usize = 2 << 20;

pub(super) struct Frames {
    buffer: BytesMut,
    max_frame_bytes: usize,
}

impl Frames {
    pub fn new(max_frame_bytes: usize) -> Self {
        Frames { buffer: BytesMut::new(), max_frame_bytes }
    }

    /// Whether some of the next frame has been read.
    pub fn has_more(&self) -> bool {
        !self.buffer.is_empty()
    }

    /// The next frame without its length, or `None` once the client has hung up.
    pub async fn next(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<Bytes>> {
        loop {
            let wanted = match self.length()? {
                None => READ_AHEAD_BYTES,
                Some(length) => match (LENGTH_BYTES + length).saturating_sub(self.buffer.len()) {
                    0 => return Ok(Some(self.take(length))),
                    // Reading far into the next frame would mean moving those bytes later.
                    missing => missing.min(self.buffer.len().max(TRUSTED_BYTES)) + LENGTH_BYTES,
                },
            };
            self.buffer.reserve(wanted);
            if stream.read_buf(&mut (&mut self.buffer).limit(wanted)).await? == 0 {
                return Ok(None);
            }
        }
    }

    fn length(&self) -> io::Result<Option<usize>> {
        let Ok(claimed) = (&self.buffer[..]).try_get_i32() else { return Ok(None) };
        let limit = self.max_frame_bytes;
        usize::try_from(claimed).ok().filter(|&length| length <= limit).map(Some).ok_or_else(|| {
            let reason =
                format!("a frame of {claimed} bytes is not within 0 to {limit} (socket.request.max.bytes)");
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

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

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
                let (mut frames, mut received) = (Frames::new(3 << 20), Vec::new());
                while let Some(frame) = frames.next(&mut server).await.unwrap() {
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
            let error = Frames::new(100 << 20).next(&mut &claimed.to_be_bytes()[..]).await.unwrap_err();
            assert!(error.to_string().contains("socket.request.max.bytes"), "{error}");
        }
        let mut frames = Frames::new(100 << 20);
        assert_eq!(frames.next(&mut &(100i32 << 20).to_be_bytes()[..]).await.unwrap(), None);
        assert!(frames.buffer.capacity() < 2 * TRUSTED_BYTES);
    }
}
