//! One blocking connection that sends any request at any version.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};

use anyhow::{Context, Result, ensure};
use bytes::{BufMut, Bytes};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use crate::{text, wait};

/// A connection to one broker. Nothing is negotiated, routed or retried.
#[derive(Debug)]
pub struct Connection {
    stream: TcpStream,
    sent: i32,
}

impl Connection {
    /// Connects to `host:port`.
    pub fn open(address: impl ToSocketAddrs) -> Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(wait::DEADLINE))?;
        Ok(Self { stream, sent: 0 })
    }

    /// Sends a request and reads its reply.
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> Result<R::Response> {
        let correlation_id = self.send(version, request)?;
        self.receive::<R>(version, correlation_id)
    }

    /// Sends a request without waiting, and returns its correlation id.
    pub fn send<R: Request>(&mut self, version: i16, request: &R) -> Result<i32> {
        let mut body = Vec::new();
        request.encode(&mut body, version)?;
        self.send_body::<R>(version, &body)
    }

    /// Sends the header of an `R`, then any bytes. Returns the correlation id.
    pub fn send_body<R: Request>(&mut self, version: i16, body: &[u8]) -> Result<i32> {
        self.sent += 1;
        let mut frame = vec![0; 4];
        RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.sent)
            .with_client_id(Some(text("wire")))
            .encode(&mut frame, R::header_version(version))?;
        frame.put_slice(body);
        let size = i32::try_from(frame.len() - 4)?;
        frame[..4].copy_from_slice(&size.to_be_bytes());
        self.send_bytes(&frame)?;
        Ok(self.sent)
    }

    /// Writes bytes as they are, with no size before them.
    pub fn send_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.stream.write_all(bytes)?)
    }

    /// Reads the next reply, which must answer the `R` with this correlation id and have no bytes to spare.
    pub fn receive<R: Request>(&mut self, version: i16, correlation_id: i32) -> Result<R::Response> {
        let mut frame = self.receive_frame()?.context("the broker closed the connection")?;
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version))?;
        ensure!(
            header.correlation_id == correlation_id,
            "the reply to request {} came in place of that to {correlation_id}",
            header.correlation_id
        );
        let reply = R::Response::decode(&mut frame, version)?;
        ensure!(frame.is_empty(), "{} bytes follow the reply", frame.len());
        Ok(reply)
    }

    /// Reads the next frame, or `None` if the broker closes the connection instead.
    pub fn receive_frame(&mut self) -> Result<Option<Bytes>> {
        let mut size = [0; 4];
        match self.stream.read_exact(&mut size) {
            Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {
                return Ok(None);
            }
            other => other.context("no reply came")?,
        }
        let mut frame = vec![0; usize::try_from(i32::from_be_bytes(size))?];
        self.stream.read_exact(&mut frame)?;
        Ok(Some(frame.into()))
    }
}
