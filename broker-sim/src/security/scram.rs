//! SASL SCRAM (RFC 5802 and 7677) as in Kafka: no channel binding, and no normalization of passwords.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use pbkdf2::pbkdf2_hmac_array;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256, Sha512};

use super::{Denial, WRONG_CREDENTIALS, check_acts_as_itself, split_gs2_header, unescape_name};

const MALFORMED: Denial = "the SCRAM message is malformed";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ScramMechanism {
    Sha256 = 1,
    Sha512 = 2,
}

impl ScramMechanism {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    /// Its number in the admin APIs.
    pub fn code(self) -> i8 {
        self as i8
    }

    pub fn from_code(code: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|mechanism| mechanism.code() == code)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "SCRAM-SHA-256",
            Self::Sha512 => "SCRAM-SHA-512",
        }
    }

    fn hash(self, bytes: &[u8]) -> Vec<u8> {
        match self {
            Self::Sha256 => Sha256::digest(bytes).to_vec(),
            Self::Sha512 => Sha512::digest(bytes).to_vec(),
        }
    }

    fn sign(self, key: &[u8], message: &str) -> Vec<u8> {
        fn sign<M: Mac + KeyInit>(key: &[u8], message: &str) -> Vec<u8> {
            let mac = M::new_from_slice(key).expect("HMAC takes a key of any length");
            mac.chain_update(message).finalize().into_bytes().to_vec()
        }
        match self {
            Self::Sha256 => sign::<Hmac<Sha256>>(key, message),
            Self::Sha512 => sign::<Hmac<Sha512>>(key, message),
        }
    }
}

/// What the cluster keeps of a password. It is enough to check a proof, but not to make one.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Credential {
    pub iterations: u32,
    salt: Vec<u8>,
    stored_key: Vec<u8>,
    server_key: Vec<u8>,
}

impl Credential {
    pub fn from_password(mechanism: ScramMechanism, salt: &[u8], password: &str) -> Self {
        /// Kafka's default, and its minimum.
        const ITERATIONS: u32 = 4096;
        let salted = match mechanism {
            ScramMechanism::Sha256 => {
                pbkdf2_hmac_array::<Sha256, 32>(password.as_bytes(), salt, ITERATIONS).to_vec()
            }
            ScramMechanism::Sha512 => {
                pbkdf2_hmac_array::<Sha512, 64>(password.as_bytes(), salt, ITERATIONS).to_vec()
            }
        };
        Credential::from_salted_password(mechanism, salt, &salted, ITERATIONS)
    }

    pub fn from_salted_password(
        mechanism: ScramMechanism,
        salt: &[u8],
        salted: &[u8],
        iterations: u32,
    ) -> Self {
        let stored_key = mechanism.hash(&mechanism.sign(salted, "Client Key"));
        Credential {
            iterations,
            salt: salt.to_vec(),
            stored_key,
            server_key: mechanism.sign(salted, "Server Key"),
        }
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential").field("iterations", &self.iterations).finish_non_exhaustive()
    }
}

/// The server's first SCRAM message, and the state that is needed to check the client's final message.
pub(crate) struct Challenge {
    pub(super) user: String,
    pub(super) message: String,
    mechanism: ScramMechanism,
    credential: Credential,
    client_first: String,
    nonce: String,
}

impl Challenge {
    pub(super) fn new(
        mechanism: ScramMechanism,
        message: &str,
        credential: impl FnOnce(&str, ScramMechanism) -> Option<Credential>,
        own_nonce: &str,
    ) -> Result<Self, Denial> {
        /// Limits the memory held for an unauthenticated client, since the message is kept until the proof
        /// arrives.
        const MAX_MESSAGE_BYTES: usize = 4096;
        let header = split_gs2_header(message).filter(|_| message.len() <= MAX_MESSAGE_BYTES);
        let (authorization_id, client_first) = header.ok_or(MALFORMED)?;
        let mut fields = client_first.split(',');
        let mut field = |name| fields.next()?.strip_prefix(name).filter(|value| !value.is_empty());
        let (user, client_nonce) =
            (unescape_name(field("n=").ok_or(MALFORMED)?), field("r=").ok_or(MALFORMED)?);
        if fields.any(|extension| extension == "tokenauth=true") {
            return Err("there are no delegation tokens");
        }
        let credential = credential(&user, mechanism).ok_or(WRONG_CREDENTIALS)?;
        check_acts_as_itself(&authorization_id, &user)?;
        let nonce = format!("{client_nonce}{own_nonce}");
        let message =
            format!("r={nonce},s={},i={}", BASE64_STANDARD.encode(&credential.salt), credential.iterations);
        Ok(Challenge { user, message, mechanism, credential, client_first: client_first.to_owned(), nonce })
    }

    /// Checks the client's proof, and returns the server's final message with its signature.
    pub(super) fn check_proof(&self, message: &str) -> Result<String, Denial> {
        let Challenge { mechanism, credential, .. } = self;
        let (unproven, proof) = message.rsplit_once(",p=").ok_or(MALFORMED)?;
        let proof = BASE64_STANDARD.decode(proof).map_err(|_| MALFORMED)?;
        let nonce = unproven.strip_prefix("c=").and_then(|rest| rest.split(',').nth(1)?.strip_prefix("r="));
        // Compare only the end: librdkafka before 2.6.1 prepends its own nonce again, and Kafka accepts that.
        if !nonce.ok_or(MALFORMED)?.ends_with(&self.nonce) {
            return Err("the SCRAM nonce is not the one that was given out");
        }
        let transcript = format!("{},{},{unproven}", self.client_first, self.message);
        let signature = mechanism.sign(&credential.stored_key, &transcript);
        let client_key: Vec<_> = proof.iter().zip(&signature).map(|(a, b)| a ^ b).collect();
        if proof.len() != signature.len() || mechanism.hash(&client_key) != credential.stored_key {
            return Err(WRONG_CREDENTIALS);
        }
        Ok(format!("v={}", BASE64_STANDARD.encode(mechanism.sign(&credential.server_key, &transcript))))
    }
}
