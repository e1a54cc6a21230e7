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
pub(crate) use certificates::CertificateAuthority;
#[cfg(feature = "tls")]
pub use certificates::ClientCertificate;
pub(crate) use oauth::unsecured_token;
pub(crate) use plain::{Password, Passwords};
pub(crate) use scram::{Credential, ScramMechanism};
#[cfg(feature = "tls")]
pub(crate) use tls::{acceptor, subject};

use crate::clock::duration;
use crate::config::Settings;

/// The user of a connection that has not authenticated.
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
    /// The delay after a failed authentication, which slows down password guessing.
    pub failure_delay: Duration,
    /// The PLAIN passwords: first the cluster's, then those in the listener's JAAS entry.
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
    /// OAUTHBEARER has refused the token. The client must acknowledge that before authentication fails.
    TokenRefused(Denial),
}

/// Why authentication failed. It is sent to the client and logged, so it never quotes a secret.
pub(crate) type Denial = &'static str;

/// The user that a finished exchange has authenticated.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct AuthenticatedUser {
    pub user: String,
    /// How much longer the credential is valid, if it expires.
    pub valid_for: Option<Duration>,
}

pub(crate) enum SaslProgress {
    Continue(Exchange),
    Done(AuthenticatedUser),
}

/// One message for an unknown user and for a wrong password, so that it does not reveal which users exist.
const WRONG_CREDENTIALS: Denial = "the user name or the password is wrong";

impl Exchange {
    /// Takes the client's message, and returns the answer. `now` is the time since the Unix epoch.
    pub fn step(
        self,
        message: &[u8],
        config: &SaslConfig,
        credential: impl FnOnce(&str, ScramMechanism) -> Option<Credential>,
        now: Duration,
    ) -> Result<(String, SaslProgress), Denial> {
        let message = str::from_utf8(message).map_err(|_| "the message is not UTF-8")?;
        let done = |user| SaslProgress::Done(AuthenticatedUser { user, valid_for: None });
        match self {
            Exchange::Opening(Mechanism::Plain) => {
                Ok((String::new(), done(plain::check(message, &config.passwords)?)))
            }
            Exchange::Opening(Mechanism::Scram(mechanism)) => {
                let challenge =
                    scram::Challenge::new(mechanism, message, credential, &uuid::Uuid::new_v4().to_string())?;
                Ok((
                    challenge.message.clone(),
                    SaslProgress::Continue(Exchange::ScramProof(Box::new(challenge))),
                ))
            }
            Exchange::ScramProof(challenge) => Ok((challenge.check_proof(message)?, done(challenge.user))),
            Exchange::Opening(Mechanism::OAuthBearer) => oauth::check(message, now),
            Exchange::TokenRefused(denial) => Err(denial),
        }
    }
}

/// Splits off the GS2 header that starts a SCRAM or OAUTHBEARER message. Returns the authorization id, which
/// may be empty, and the rest of the message.
fn split_gs2_header(message: &str) -> Option<(String, &str)> {
    let (authorization_id, rest) = message.strip_prefix("n,")?.split_once(',')?;
    Some((
        if authorization_id.is_empty() {
            String::new()
        } else {
            unescape_name(authorization_id.strip_prefix("a=")?)
        },
        rest,
    ))
}

fn unescape_name(name: &str) -> String {
    name.replace("=2C", ",").replace("=3D", "=")
}

fn check_acts_as_itself(authorization_id: &str, user: &str) -> Result<(), Denial> {
    if authorization_id.is_empty() || authorization_id == user {
        Ok(())
    } else {
        Err("a user may not act as another")
    }
}
