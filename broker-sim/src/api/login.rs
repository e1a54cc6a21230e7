//! SASL on one connection: ApiVersions if the client likes, SaslHandshake, then the mechanism's messages.
//!
//! Every request passes through here first. A session with an end must be renewed by the same steps.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateResponse, SaslHandshakeResponse};

use super::{Body, Call, Outcome, text};
use crate::clock::{millis, real_time};
use crate::security::{Denial, Exchange, Mechanism, Progress, SaslConfig, principal};

pub(crate) struct Login {
    pub config: Arc<SaslConfig>,
    stage: Stage,
    /// The mechanism of the first handshake, which later ones must keep to.
    mechanism: Option<Mechanism>,
    has_identity: bool,
}

enum Stage {
    Greeting,
    /// After version 0 of the handshake, messages are `bare` frames with no Kafka header.
    Exchanging {
        exchange: Exchange,
        bare: bool,
    },
    Admitted {
        until: Option<Instant>,
    },
}

pub(crate) enum Verdict {
    /// The request goes on to its API.
    Pass,
    Answer(Outcome),
    /// The connection is closed, after this last outcome.
    Deny(Outcome, Denial),
}

impl Login {
    pub fn new(config: Arc<SaslConfig>) -> Self {
        Login { config, stage: Stage::Greeting, mechanism: None, has_identity: false }
    }

    pub fn is_admitted(&self) -> bool {
        matches!(self.stage, Stage::Admitted { .. })
    }

    /// Whether the next frame goes to [`Login::take_message`] as it is.
    pub fn expects_bare_message(&self) -> bool {
        matches!(self.stage, Stage::Exchanging { bare: true, .. })
    }

    pub fn screen(&mut self, body: &Body, call: &mut Call) -> Verdict {
        match (&self.stage, body) {
            (Stage::Greeting, Body::ApiVersions(_) | Body::NewerApiVersions) => Verdict::Pass,
            (Stage::Greeting | Stage::Admitted { until: Some(_) }, Body::SaslHandshake(request)) => {
                self.shake_hands(&request.mechanism, call.version)
            }
            (Stage::Greeting, _) => {
                Verdict::Deny(Outcome::Silence, "the listener needs SASL, and the client did not start it")
            }
            (Stage::Exchanging { .. }, Body::SaslAuthenticate(request)) => {
                self.authenticate(&request.auth_bytes, call)
            }
            (Stage::Exchanging { .. }, _) => Verdict::Deny(
                body.fail(call.version, ResponseError::IllegalSaslState),
                "the client broke off the exchange",
            ),
            (Stage::Admitted { until: Some(end) }, _) if *end <= Instant::now() => {
                Verdict::Deny(Outcome::Silence, "the session has ended, and the client did not renew it")
            }
            (Stage::Admitted { .. }, _) => Verdict::Pass,
        }
    }

    /// Returns the mechanism's answer and, if that admits the client for a time only, how long.
    pub fn take_message(
        &mut self,
        message: &[u8],
        call: &mut Call,
    ) -> Result<(String, Option<Duration>), Denial> {
        let Stage::Exchanging { exchange, bare } = std::mem::replace(&mut self.stage, Stage::Greeting) else {
            return Err("no exchange is under way");
        };
        let credential = |user: &str, mechanism| call.broker.metadata().credential(user, mechanism).cloned();
        let (answer, identity) = match exchange.step(message, &self.config, credential, real_time())? {
            (answer, Progress::Done(identity)) => (answer, identity),
            (answer, Progress::Continue(exchange)) => {
                self.stage = Stage::Exchanging { exchange, bare };
                return Ok((answer, None));
            }
        };
        let principal = principal(&identity.user);
        if self.has_identity && principal != call.principal {
            return Err("a session cannot be renewed as another user");
        }
        (call.principal, self.has_identity) = (principal, true);
        let lifetime = identity.valid_for.into_iter().chain(self.config.max_session).min();
        self.stage =
            Stage::Admitted { until: lifetime.and_then(|lifetime| Instant::now().checked_add(lifetime)) };
        Ok((answer, lifetime))
    }

    fn shake_hands(&mut self, name: &str, version: i16) -> Verdict {
        let enabled = &self.config.mechanisms;
        let response = SaslHandshakeResponse::default()
            .with_mechanisms(enabled.iter().map(|it| text(it.name())).collect());
        let Some(mechanism) = Mechanism::named(name).filter(|mechanism| enabled.contains(mechanism)) else {
            let response = response.with_error_code(ResponseError::UnsupportedSaslMechanism.code());
            return Verdict::Deny(
                Outcome::reply(&response, version),
                "the client's mechanism is not in sasl.enabled.mechanisms",
            );
        };
        if *self.mechanism.get_or_insert(mechanism) != mechanism {
            return Verdict::Deny(
                Outcome::reply(&response, version),
                "a session cannot be renewed with another mechanism",
            );
        }
        self.stage = Stage::Exchanging { exchange: Exchange::Opening(mechanism), bare: version == 0 };
        Verdict::Answer(Outcome::reply(&response, version))
    }

    fn authenticate(&mut self, message: &[u8], call: &mut Call) -> Verdict {
        let response = SaslAuthenticateResponse::default();
        match self.take_message(message, call) {
            Ok((answer, lifetime)) => {
                // Zero says that the session has no end.
                let lifetime_ms = lifetime.map_or(0, |lifetime| millis(lifetime).max(1));
                let response = response.with_auth_bytes(answer.into()).with_session_lifetime_ms(lifetime_ms);
                Verdict::Answer(Outcome::reply(&response, call.version))
            }
            Err(denial) => {
                let response = response
                    .with_error_code(ResponseError::SaslAuthenticationFailed.code())
                    .with_error_message(Some(format!("Authentication failed: {denial}").into()));
                Verdict::Deny(Outcome::reply(&response, call.version), denial)
            }
        }
    }
}
