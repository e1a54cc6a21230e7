//! Sends a TLS 1.2 client that presents no certificate an alert that is valid in TLS 1.2.
//!
//! rustls always sends `certificate_required`, which came with TLS 1.3, and offers no way to choose another.
//! Kafka on Java 17 sends `bad_certificate`.

use std::io::{IoSlice, Result};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

// The two alerts as complete TLS records. Only TLS 1.2 sends them unencrypted, so TLS 1.3 is not affected.
const CERTIFICATE_REQUIRED: [u8; 7] = [21, 3, 3, 0, 2, 2, 116];
const BAD_CERTIFICATE: [u8; 7] = [21, 3, 3, 0, 2, 2, 42];

/// A socket that replaces `CERTIFICATE_REQUIRED` with `BAD_CERTIFICATE` in what it sends.
pub(crate) struct Tls12Alerts(pub TcpStream);

impl AsyncWrite for Tls12Alerts {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        records: &[IoSlice<'_>],
    ) -> Poll<Result<usize>> {
        let socket = Pin::new(&mut self.0);
        match records {
            [only] if **only == CERTIFICATE_REQUIRED => socket.poll_write(cx, &BAD_CERTIFICATE),
            _ => socket.poll_write_vectored(cx, records),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

impl AsyncRead for Tls12Alerts {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, into)
    }
}
