//! SASL OAUTHBEARER (RFC 7628) with unsecured JSON Web Tokens, which is what Kafka accepts by default.
//!
//! Such a token has no signature, so anyone can make one. It tests how a client gets and renews its tokens.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{AuthenticatedUser, Denial, Exchange, SaslProgress, check_acts_as_itself, split_gs2_header};

const SEPARATOR: char = '\u{1}';

#[derive(Deserialize)]
struct JwtHeader {
    alg: String,
}

/// Times are seconds since the Unix epoch.
#[derive(Deserialize)]
struct Claims {
    sub: String,
    exp: f64,
    iat: Option<f64>,
}

/// `expiry` is the time since the Unix epoch.
pub(crate) fn unsecured_token(user: &str, expiry: Duration) -> String {
    let parts =
        [serde_json::json!({"alg": "none"}), serde_json::json!({"sub": user, "exp": expiry.as_secs_f64()})];
    parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()) + ".").concat()
}

pub(super) fn check(message: &str, now: Duration) -> Result<(String, SaslProgress), Denial> {
    let (authorization_id, token) = parse(message).ok_or("the OAUTHBEARER message is malformed")?;
    match validate(token, now) {
        Ok(identity) => check_acts_as_itself(&authorization_id, &identity.user)
            .map(|()| (String::new(), SaslProgress::Done(identity))),
        Err(denial) => Ok((
            r#"{"status":"invalid_token"}"#.to_owned(),
            SaslProgress::Continue(Exchange::TokenRefused(denial)),
        )),
    }
}

/// Extensions are ignored.
fn parse(message: &str) -> Option<(String, &str)> {
    let (authorization_id, pairs) = split_gs2_header(message)?;
    let mut pairs = pairs.strip_prefix(SEPARATOR)?.strip_suffix(SEPARATOR)?.split(SEPARATOR);
    let (scheme, token) = pairs.find_map(|pair| pair.strip_prefix("auth="))?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some((authorization_id, token.trim()))
}

/// Kafka's final error message repeats the JSON status, and clients look for it there.
macro_rules! invalid_token {
    ($reason:literal) => {
        concat!($reason, r#" {"status":"invalid_token"}"#)
    };
}

fn validate(token: &str, now: Duration) -> Result<AuthenticatedUser, Denial> {
    let parts: Vec<_> = token.splitn(4, '.').collect();
    let [header, claims, signature] = parts[..] else {
        return Err(invalid_token!("the token is not a JSON Web Token"));
    };
    if !signature.is_empty() || decode(header).is_none_or(|JwtHeader { alg }| alg != "none") {
        return Err(invalid_token!(
            "only unsecured tokens, with \"alg\":\"none\" and no signature, are accepted"
        ));
    }
    let claims = decode::<Claims>(claims).filter(|claims| !claims.sub.trim().is_empty());
    let Claims { sub, exp, iat } =
        claims.ok_or(invalid_token!("the token lacks a \"sub\" or an \"exp\" claim"))?;
    match exp - now.as_secs_f64() {
        _ if iat.is_some_and(|issued| issued > now.as_secs_f64()) => {
            Err(invalid_token!("the token was issued in the future"))
        }
        ..=0.0 => Err(invalid_token!("the token has expired")),
        left => Ok(AuthenticatedUser { user: sub, valid_for: Duration::try_from_secs_f64(left).ok() }),
    }
}

fn decode<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(part.trim_end_matches('=')).ok()?).ok()
}
