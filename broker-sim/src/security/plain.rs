//! SASL PLAIN (RFC 4616).

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;
use sha2::{Digest, Sha256};

use super::{Denial, WRONG_CREDENTIALS, check_acts_as_itself};

/// A password that is hidden in `Debug` output.
#[derive(Clone)]
pub(crate) struct Password(pub String);

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

/// The passwords by user name. Clones share one table.
#[derive(Clone, Default)]
pub(crate) struct Passwords(Arc<RwLock<HashMap<String, Password>>>);

impl Passwords {
    /// Sets or removes a password. Returns whether the user had one before.
    pub fn set(&self, user: &str, password: Option<Password>) -> bool {
        let mut table = self.0.write();
        match password {
            Some(password) => table.insert(user.to_owned(), password).is_some(),
            None => table.remove(user).is_some(),
        }
    }
}

/// Checks a PLAIN message, and returns the user. The password comes from the first table that has the user.
pub(super) fn check(message: &str, tables: &[Passwords]) -> Result<String, Denial> {
    let parts: Vec<_> = message.splitn(4, '\0').collect();
    let [authorization_id, user, password] = parts[..] else {
        return Err("the PLAIN message does not have three parts");
    };
    // Digests are compared, so that the time taken says nothing of how much of the password was right.
    let expected = tables.iter().find_map(|table| Some(Sha256::digest(&table.0.read().get(user)?.0)));
    if password.is_empty() || expected != Some(Sha256::digest(password)) {
        return Err(WRONG_CREDENTIALS);
    }
    check_acts_as_itself(authorization_id, user).map(|()| user.to_owned())
}
