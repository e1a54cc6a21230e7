//! SASL authentication on one connection: an optional ApiVersions, then SaslHandshake, then the mechanism's
//! messages.
//!
//! On a SASL listener, every request passes through here first. A session that expires is re-authenticated
//! with the same steps.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateResponse, SaslHandshakeResponse};

use super::{Outcome, RequestBody, RequestContext, text};
use crate::clock::{millis, real_time};
use crate::security::{Denial, Exchange, Mechanism, SaslConfig, SaslProgress, principal};

pub(crate) struct Login {
    pub config: Arc<SaslConfig>,
    state: SaslState,
    /// The mechanism of the first handshake. Re-authentication must use the same one.
    mechanism: Option<Mechanism>,
    has_identity: bool,
}

enum SaslState {
    BeforeHandshake,
    /// After SaslHandshake version 0, the SASL messages are `bare` frames with no Kafka header.
    Exchanging {
        exchange: Exchange,
        bare: bool,
    },
    Authenticated {
        until: Option<Instant>,
    },
}

pub(crate) enum SaslDecision {
    /// The request is passed on to its API's handler.
    Pass,
    Answer(Outcome),
    /// This outcome is sent, and then the connection is closed.
    Deny(Outcome, Denial),
}

impl Login {
    pub fn new(config: Arc<SaslConfig>) -> Self {
        Login { config, state: SaslState::BeforeHandshake, mechanism: None, has_identity: false }
    }

    pub fn is_authenticated(&self) -> bool {
        matches!(self.state, SaslState::Authenticated { .. })
    }

    /// Whether the next frame is a raw SASL message, to be passed unparsed to [`Login::take_message`].
    pub fn expects_bare_message(&self) -> bool {
        matches!(self.state, SaslState::Exchanging { bare: true, .. })
    }

    pub fn intercept(&mut self, body: &RequestBody, cx: &mut RequestContext) -> SaslDecision {
        match (&self.state, body) {
            (SaslState::BeforeHandshake, RequestBody::ApiVersions(_) | RequestBody::NewerApiVersions) => {
                SaslDecision::Pass
            }
            (
                SaslState::BeforeHandshake | SaslState::Authenticated { until: Some(_) },
                RequestBody::SaslHandshake(request),
            ) => self.handshake(&request.mechanism, cx.version),
            (SaslState::BeforeHandshake, _) => SaslDecision::Deny(
                Outcome::NoResponse,
                "the listener needs SASL, and the client did not start it",
            ),
            (SaslState::Exchanging { .. }, RequestBody::SaslAuthenticate(request)) => {
                self.authenticate(&request.auth_bytes, cx)
            }
            (SaslState::Exchanging { .. }, _) => SaslDecision::Deny(
                body.fail(cx.version, ResponseError::IllegalSaslState),
                "the client broke off the exchange",
            ),
            (SaslState::Authenticated { until: Some(end) }, _) if *end <= Instant::now() => {
                SaslDecision::Deny(
                    Outcome::NoResponse,
                    "the session has ended, and the client did not renew it",
                )
            }
            (SaslState::Authenticated { .. }, _) => SaslDecision::Pass,
        }
    }

    /// Returns the mechanism's response and, if the client is now authenticated for a limited time, the
    /// session's lifetime.
    pub fn take_message(
        &mut self,
        message: &[u8],
        cx: &mut RequestContext,
    ) -> Result<(String, Option<Duration>), Denial> {
        let SaslState::Exchanging { exchange, bare } =
            std::mem::replace(&mut self.state, SaslState::BeforeHandshake)
        else {
            return Err("no exchange is under way");
        };
        let credential = |user: &str, mechanism| cx.broker.metadata().credential(user, mechanism).cloned();
        let (answer, identity) = match exchange.step(message, &self.config, credential, real_time())? {
            (answer, SaslProgress::Done(identity)) => (answer, identity),
            (answer, SaslProgress::Continue(exchange)) => {
                self.state = SaslState::Exchanging { exchange, bare };
                return Ok((answer, None));
            }
        };
        let principal = principal(&identity.user);
        if self.has_identity && principal != cx.principal {
            return Err("a session cannot be renewed as another user");
        }
        (cx.principal, self.has_identity) = (principal, true);
        let lifetime = identity.valid_for.into_iter().chain(self.config.max_session).min();
        self.state = SaslState::Authenticated {
            until: lifetime.and_then(|lifetime| Instant::now().checked_add(lifetime)),
        };
        Ok((answer, lifetime))
    }

    fn handshake(&mut self, name: &str, version: i16) -> SaslDecision {
        let enabled = &self.config.mechanisms;
        let response = SaslHandshakeResponse::default()
            .with_mechanisms(enabled.iter().map(|it| text(it.name())).collect());
        let Some(mechanism) = Mechanism::named(name).filter(|mechanism| enabled.contains(mechanism)) else {
            let response = response.with_error_code(ResponseError::UnsupportedSaslMechanism.code());
            return SaslDecision::Deny(
                Outcome::reply(&response, version),
                "the client's mechanism is not in sasl.enabled.mechanisms",
            );
        };
        if *self.mechanism.get_or_insert(mechanism) != mechanism {
            return SaslDecision::Deny(
                Outcome::reply(&response, version),
                "a session cannot be renewed with another mechanism",
            );
        }
        self.state = SaslState::Exchanging { exchange: Exchange::Opening(mechanism), bare: version == 0 };
        SaslDecision::Answer(Outcome::reply(&response, version))
    }

    fn authenticate(&mut self, message: &[u8], cx: &mut RequestContext) -> SaslDecision {
        let response = SaslAuthenticateResponse::default();
        match self.take_message(message, cx) {
            Ok((answer, lifetime)) => {
                // A lifetime of zero would mean that the session never expires.
                let lifetime_ms = lifetime.map_or(0, |lifetime| millis(lifetime).max(1));
                let response = response.with_auth_bytes(answer.into()).with_session_lifetime_ms(lifetime_ms);
                SaslDecision::Answer(Outcome::reply(&response, cx.version))
            }
            Err(denial) => {
                let response = response
                    .with_error_code(ResponseError::SaslAuthenticationFailed.code())
                    .with_error_message(Some(format!("Authentication failed: {denial}").into()));
                SaslDecision::Deny(Outcome::reply(&response, cx.version), denial)
            }
        }
    }
}
