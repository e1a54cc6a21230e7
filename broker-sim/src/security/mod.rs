//! Who a client is: the SASL mechanisms, and TLS. What it may then do is in [`acl`](crate::acl).

#[cfg(feature = "tls")]
mod alerts;
#[cfg(feature = "tls")]
mod certificates;
mod oauth;
mod plain;
mod scram;
#[cfg(test)]
mod tests;
#[cfg(feature = "tls")]
mod tls;

use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "tls")]
pub(crate) use alerts::Tls12Alerts;
#[cfg(feature = "tls")]
pub(crate) use certificates::Authority;
#[cfg(feature = "tls")]
pub use certificates::ClientCertificate;
pub(crate) use oauth::unsecured_token;
pub(crate) use plain::{Password, Passwords};
pub(crate) use scram::{Credential, ScramMechanism};
#[cfg(feature = "tls")]
pub(crate) use tls::{acceptor, subject};

use crate::clock::duration;
use crate::config::Settings;

/// The user of a connection that has not said who it is.
pub(crate) const ANONYMOUS: &str = "ANONYMOUS";

/// A user's name as ACLs have it.
pub(crate) fn principal(user: &str) -> Arc<str> {
    format!("User:{user}").into()
}

/// How one listener authenticates with SASL.
pub(crate) struct SaslConfig {
    /// In the order of `sasl.enabled.mechanisms`.
    pub mechanisms: Vec<Mechanism>,
    /// `connections.max.reauth.ms`.
    pub max_session: Option<Duration>,
    pub max_frame_bytes: usize,
    /// Slows down the guessing of passwords.
    pub failure_delay: Duration,
    /// For PLAIN: those that the cluster was given, then the listener's own.
    passwords: [Passwords; 2],
}

impl SaslConfig {
    pub fn new(settings: &Settings, listener: &str, shared: &Passwords) -> Self {
        let (own, view) = (Passwords::default(), settings.of_listener(listener));
        for (user, password) in settings.plain_users(listener) {
            own.set(&user, Some(Password(password)));
        }
        SaslConfig {
            mechanisms: view
                .list("sasl.enabled.mechanisms")
                .into_iter()
                .filter_map(Mechanism::named)
                .collect(),
            max_session: Some(duration(view.long("connections.max.reauth.ms"))).filter(|max| !max.is_zero()),
            max_frame_bytes: view.long("sasl.server.max.receive.size") as usize,
            failure_delay: duration(view.long("connection.failed.authentication.delay.ms")),
            passwords: [shared.clone(), own],
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mechanism {
    Plain,
    Scram(ScramMechanism),
    OAuthBearer,
}

impl Mechanism {
    pub fn named(name: &str) -> Option<Self> {
        let mut all =
            ScramMechanism::ALL.into_iter().map(Mechanism::Scram).chain([Self::Plain, Self::OAuthBearer]);
        all.find(|mechanism| mechanism.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Mechanism::Plain => "PLAIN",
            Mechanism::Scram(mechanism) => mechanism.name(),
            Mechanism::OAuthBearer => "OAUTHBEARER",
        }
    }
}

/// A SASL conversation, waiting for the client's next message.
pub(crate) enum Exchange {
    Opening(Mechanism),
    ScramProof(Box<scram::Challenge>),
    /// OAUTHBEARER has the client acknowledge a refusal before it is final.
    TokenRefused(Denial),
}

/// Why a client is not let in. It is sent to the client and logged, so it never quotes a secret.
pub(crate) type Denial = &'static str;

/// Whom a finished exchange has identified.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub user: String,
    /// For how much longer the proof holds.
    pub valid_for: Option<Duration>,
}

pub(crate) enum Progress {
    Continue(Exchange),
    Done(Identity),
}

/// The same words for both, so that nobody learns from them which users exist.
const WRONG_CREDENTIALS: Denial = "the user name or the password is wrong";

impl Exchange {
    /// Takes the client's message, and returns the answer. `now` is the time since the Unix epoch.
    pub fn step(
        self,
        message: &[u8],
        config: &SaslConfig,
        credential: impl FnOnce(&str, ScramMechanism) -> Option<Credential>,
        now: Duration,
    ) -> Result<(String, Progress), Denial> {
        let message = str::from_utf8(message).map_err(|_| "the message is not UTF-8")?;
        let done = |user| Progress::Done(Identity { user, valid_for: None });
        match self {
            Exchange::Opening(Mechanism::Plain) => {
                Ok((String::new(), done(plain::check(message, &config.passwords)?)))
            }
            Exchange::Opening(Mechanism::Scram(mechanism)) => {
                let challenge =
                    scram::Challenge::new(mechanism, message, credential, &uuid::Uuid::new_v4().to_string())?;
                Ok((challenge.message.clone(), Progress::Continue(Exchange::ScramProof(Box::new(challenge)))))
            }
            Exchange::ScramProof(challenge) => Ok((challenge.check_proof(message)?, done(challenge.user))),
            Exchange::Opening(Mechanism::OAuthBearer) => oauth::check(message, now),
            Exchange::TokenRefused(denial) => Err(denial),
        }
    }
}

/// Splits off the header that SCRAM and OAUTHBEARER start with. Returns whom the client asks to act as, and the rest.
fn split_gs2_header(message: &str) -> Option<(String, &str)> {
    let (acting_as, rest) = message.strip_prefix("n,")?.split_once(',')?;
    Some((
        if acting_as.is_empty() { String::new() } else { unescape_name(acting_as.strip_prefix("a=")?) },
        rest,
    ))
}

fn unescape_name(name: &str) -> String {
    name.replace("=2C", ",").replace("=3D", "=")
}

fn check_acts_as_itself(acting_as: &str, user: &str) -> Result<(), Denial> {
    if acting_as.is_empty() || acting_as == user { Ok(()) } else { Err("a user may not act as another") }
}
