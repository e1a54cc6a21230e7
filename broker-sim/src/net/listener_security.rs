//! A listener's TLS and SASL configuration, and the TLS handshake.

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::security::{ANONYMOUS, SaslConfig};

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub(crate) struct ListenerSecurity {
    /// The listener's name.
    pub name: Arc<str>,
    #[cfg(feature = "tls")]
    pub tls: Option<tokio_rustls::TlsAcceptor>,
    pub sasl: Option<Arc<SaslConfig>>,
}

impl ListenerSecurity {
    /// Does the TLS handshake, if there is one. Returns the stream, and the user that the client's certificate names.
    pub(super) async fn secure(&self, socket: TcpStream) -> io::Result<(Box<dyn Stream>, String)> {
        #[cfg(feature = "tls")]
        if let Some(acceptor) = &self.tls {
            return handshake(acceptor, socket).await;
        }
        Ok((Box::new(socket), ANONYMOUS.to_owned()))
    }
}

#[cfg(feature = "tls")]
async fn handshake(
    acceptor: &tokio_rustls::TlsAcceptor,
    socket: TcpStream,
) -> io::Result<(Box<dyn Stream>, String)> {
    use tokio::io::AsyncWriteExt;

    const LINGER: std::time::Duration = std::time::Duration::from_secs(1);
    let stream = match acceptor.accept(crate::security::Tls12Alerts(socket)).into_fallible().await {
        Ok(stream) => stream,
        Err((error, mut socket)) => {
            // Closing with bytes unread would reset the connection, and the client could miss the alert that says why.
            let _ = socket.shutdown().await;
            let _ = tokio::time::timeout(LINGER, tokio::io::copy(&mut socket, &mut tokio::io::sink())).await;
            return Err(io::Error::new(error.kind(), format!("the TLS handshake failed: {error}")));
        }
    };
    let user = match stream.get_ref().1.peer_certificates().and_then(<[_]>::first) {
        Some(certificate) => crate::security::subject(certificate).ok_or_else(|| {
            io::Error::new(io::ErrorKind::InvalidData, "the client's certificate has no readable subject")
        })?,
        None => ANONYMOUS.to_owned(),
    };
    Ok((Box::new(stream), user))
}
