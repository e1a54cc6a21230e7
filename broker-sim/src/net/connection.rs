//! One client. Its requests are served one at a time, so replies keep their order.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::frames::{Frames, write_frame};
use super::listener_security::{ListenerSecurity, Stream};
use crate::api::{self, Login, Outcome, Piece, Request, RequestContext, SaslDecision};
use crate::broker::Broker;
use crate::clock::duration;
use crate::faults::RequestFault;
use crate::limits::{MAX_LOGIN_TIME, MAX_PRE_AUTH_REQUEST_BYTES};
use crate::security::{Denial, principal};

pub(super) async fn serve(
    broker: Arc<Broker>,
    listener_security: Arc<ListenerSecurity>,
    socket: TcpStream,
    peer: SocketAddr,
) {
    let id = broker.id;
    match run_connection(broker, &listener_security, socket, peer).await {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            tracing::warn!(broker = id, %peer, "closed a connection: {error}");
        }
        Err(error) => tracing::debug!(broker = id, %peer, %error, "a connection ended"),
        Ok(()) => {}
    }
}

async fn run_connection(
    broker: Arc<Broker>,
    listener_security: &ListenerSecurity,
    socket: TcpStream,
    peer: SocketAddr,
) -> io::Result<()> {
    let settings = broker.settings();
    let max_idle = match settings.long("connections.max.idle.ms") {
        ..=0 => Duration::MAX,
        ms => duration(ms),
    };
    socket.set_nodelay(true)?;
    let log_in = async {
        let (stream, user) = listener_security.secure(socket).await?;
        let listener = listener_security.name.clone();
        let mut connection = Connection {
            stream,
            frames: Frames::default(),
            cx: RequestContext {
                broker,
                version: 0,
                client_id: Default::default(),
                peer,
                listener,
                principal: principal(&user),
            },
            login: listener_security.sasl.clone().map(Login::new),
            max_idle,
            max_frame_bytes: settings.long("socket.request.max.bytes") as usize,
        };
        while connection.pending_login().is_some() {
            connection.serve_next().await?;
        }
        Ok::<_, io::Error>(connection)
    };
    let too_slow = |_| invalid(format!("the client did not authenticate within {MAX_LOGIN_TIME:?}"));
    // The future is boxed, so that its memory is freed once the client has authenticated.
    let mut connection = Box::pin(timeout(MAX_LOGIN_TIME, log_in)).await.map_err(too_slow)??;
    loop {
        match connection.serve_next().await {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            served => served?,
        }
    }
}

struct Connection {
    stream: Box<dyn Stream>,
    frames: Frames,
    cx: RequestContext,
    /// `None` on a listener without SASL.
    login: Option<Login>,
    max_idle: Duration,
    max_frame_bytes: usize,
}

impl Connection {
    fn pending_login(&self) -> Option<&Login> {
        self.login.as_ref().filter(|login| !login.is_authenticated())
    }

    /// Fails when the connection is to be closed, or the client has closed it.
    async fn serve_next(&mut self) -> io::Result<()> {
        let limit = match self.pending_login() {
            Some(login) => (login.config.max_frame_bytes, "sasl.server.max.receive.size"),
            None => (self.max_frame_bytes, "socket.request.max.bytes"),
        };
        let frame = timeout(self.max_idle, self.frames.next(&mut self.stream, limit)).await??;
        if let Some(login) = self.login.as_mut().filter(|login| login.expects_bare_message()) {
            return match login.take_message(&frame, &mut self.cx) {
                Ok((answer, _)) => self.send([Piece::InMemory(answer.as_bytes())]).await,
                Err(denial) => Err(self.deny(denial).await),
            };
        }
        // Limit unauthenticated requests, because a decoded request can take many times the memory of its
        // frame.
        let carries_sasl = frame.starts_with(&(ApiKey::SaslAuthenticate as i16).to_be_bytes());
        if self.pending_login().is_some() && frame.len() > MAX_PRE_AUTH_REQUEST_BYTES && !carries_sasl {
            return Err(invalid(format!(
                "a request of more than {MAX_PRE_AUTH_REQUEST_BYTES} bytes came before authentication"
            )));
        }
        self.serve_request(frame).await
    }

    async fn serve_request(&mut self, frame: Bytes) -> io::Result<()> {
        let Request { key, header, body } = api::parse(frame).map_err(invalid)?;
        let cx = &mut self.cx;
        cx.version = header.request_api_version;
        cx.client_id = api::text(header.client_id.as_deref().unwrap_or_default());
        let correlation_id = header.correlation_id.to_be_bytes();
        // The header shares the frame's buffer, which can be reused only once nothing else holds it.
        drop(header);

        let (mut ending, mut fault) = (None, None);
        let outcome = match self.login.as_mut().map_or(SaslDecision::Pass, |login| login.intercept(&body, cx))
        {
            SaslDecision::Deny(outcome, denial) => {
                drop(body);
                ending = Some(self.deny(denial).await);
                outcome
            }
            decision => {
                fault = cx.broker.faults().next_for(key as i16);
                match (fault, decision) {
                    (Some(RequestFault::Fail(error)), decision) => {
                        // The SASL state has advanced, but the client is told that its request failed, so
                        // close the connection.
                        ending = matches!(decision, SaslDecision::Answer(_))
                            .then(|| io::ErrorKind::ConnectionAborted.into());
                        body.fail(cx.version, error)
                    }
                    (_, SaslDecision::Answer(outcome)) => outcome,
                    _ => tokio::select! {
                        biased;
                        outcome = body.serve(cx) => outcome,
                        // If the client disconnects, its parked request is dropped.
                        error = self.frames.wait_for_disconnect(&mut self.stream) => return Err(error),
                    },
                }
            }
        };
        match outcome {
            _ if fault == Some(RequestFault::LoseReply) => {
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            Outcome::NoResponse => {}
            Outcome::Close(reason) => return Err(ending.unwrap_or_else(|| invalid(reason))),
            Outcome::Reply(reply) => {
                let no_tags = &[0][..usize::from(key.response_header_version(self.cx.version) > 0)];
                self.send(
                    [&correlation_id[..], no_tags].map(Piece::InMemory).into_iter().chain(reply.pieces()),
                )
                .await?;
            }
        }
        ending.map_or(Ok(()), Err)
    }

    /// Waits for `connection.failed.authentication.delay.ms`, and returns the error that closes the
    /// connection.
    async fn deny(&mut self, denial: Denial) -> io::Error {
        tokio::time::sleep(self.login.as_ref().map(|login| login.config.failure_delay).unwrap_or_default())
            .await;
        invalid(format!("authentication failed: {denial}"))
    }

    /// Sends the pieces as one frame.
    fn send<'a>(
        &'a mut self,
        pieces: impl IntoIterator<Item = Piece<'a>>,
    ) -> impl Future<Output = io::Result<()>> + Send + 'a {
        let pieces: Vec<_> = pieces.into_iter().collect();
        async move {
            let broker = &self.cx.broker;
            broker.faults().sleep_for_delay(broker.id, |faults| faults.latency).await;
            timeout(self.max_idle, write_frame(&mut self.stream, &pieces)).await?
        }
    }
}

fn invalid(reason: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.to_string())
}
