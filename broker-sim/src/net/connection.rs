//! One client. Its requests are served one at a time, so replies keep their order.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::frames::Frames;
use crate::api::{self, Call, Outcome, Reply, Request};
use crate::broker::Broker;
use crate::clock::duration;
use crate::faults::RequestFault;

pub(super) async fn serve(broker: Arc<Broker>, listener: Arc<str>, mut stream: TcpStream, peer: SocketAddr) {
    let mut call = Call { broker, version: 0, client_id: Default::default(), peer, listener };
    match converse(&mut call, &mut stream).await {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            tracing::warn!(broker = call.broker.id, %peer, "closed a connection: {error}");
        }
        Err(error) => tracing::debug!(broker = call.broker.id, %peer, %error, "a connection ended"),
        Ok(()) => {}
    }
}

async fn converse(call: &mut Call, stream: &mut TcpStream) -> io::Result<()> {
    let broker = call.broker.clone();
    let settings = broker.settings();
    let max_idle = match settings.long("connections.max.idle.ms") {
        ..=0 => std::time::Duration::MAX,
        ms => duration(ms),
    };
    let mut frames = Frames::new(settings.long("socket.request.max.bytes") as usize);
    stream.set_nodelay(true)?;
    while let Some(frame) = timeout(max_idle, frames.next(stream)).await?? {
        let Request { key, header, body } = api::parse(frame).map_err(invalid)?;
        call.version = header.request_api_version;
        call.client_id = api::text(header.client_id.as_deref().unwrap_or_default());
        let (correlation_id, fault) = (header.correlation_id, broker.faults().next_for(key as i16));
        // It shares the frame's buffer, which is reused once nothing else holds it.
        drop(header);
        let outcome = match fault {
            Some(RequestFault::Fail(error)) => body.fail(call.version, error),
            _ => tokio::select! {
                biased;
                outcome = body.serve(call) => outcome,
                () = hang_up(stream), if !frames.has_more() => return Ok(()),
            },
        };
        match outcome {
            _ if fault == Some(RequestFault::LoseReply) => return Ok(()),
            Outcome::Silence => {}
            Outcome::Close(reason) => return Err(invalid(reason)),
            Outcome::Reply(reply) => {
                broker.faults().wait_out(broker.id, |faults| faults.latency).await;
                let has_tags = key.response_header_version(call.version) > 0;
                timeout(max_idle, send(stream, correlation_id, has_tags, &reply)).await??;
            }
        }
    }
    Ok(())
}

async fn send(stream: &mut TcpStream, correlation_id: i32, has_tags: bool, reply: &Reply) -> io::Result<()> {
    let (correlation_id, no_tags) = (correlation_id.to_be_bytes(), &[0][..usize::from(has_tags)]);
    let header = [&[][..], &correlation_id, no_tags].map(IoSlice::new);
    let mut pieces: Vec<_> = header.into_iter().chain(reply.pieces()).collect();
    let length = i32::try_from(pieces.iter().map(|piece| piece.len()).sum::<usize>());
    let length = length.map_err(|_| invalid("the reply would not fit a frame"))?.to_be_bytes();
    pieces[0] = IoSlice::new(&length);
    let mut unsent = &mut pieces[..];
    while !unsent.is_empty() {
        match stream.write_vectored(unsent).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            sent => IoSlice::advance_slices(&mut unsent, sent),
        }
    }
    Ok(())
}

/// Ends when the client has gone without sending more, so that its parked request need not be kept.
async fn hang_up(stream: &TcpStream) {
    if let Ok(1..) = stream.peek(&mut [0]).await {
        std::future::pending().await
    }
}

fn invalid(reason: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.to_string())
}
