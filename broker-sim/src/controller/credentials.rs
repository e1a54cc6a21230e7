//! SCRAM credentials.

use kafka_protocol::ResponseError;

use super::{Change, Controller};
use crate::error::Refusal;
use crate::limits::MAX_CREDENTIALS;
use crate::security::{Credential, ScramMechanism};

impl Controller {
    /// Adds or replaces a user's credential for one mechanism. `None` removes it.
    pub fn set_credential(
        &mut self,
        user: &str,
        mechanism: ScramMechanism,
        credential: Option<Credential>,
    ) -> Result<(), Refusal> {
        let before = self.metadata.credential(user, mechanism);
        if before == credential.as_ref() {
            return Ok(());
        }
        if before.is_none() && self.metadata.credential_count() >= MAX_CREDENTIALS {
            let message = format!("The cluster holds at most {MAX_CREDENTIALS} SCRAM credentials.");
            return Err(Refusal::new(ResponseError::PolicyViolation, message));
        }
        self.record(Change::Credential { user: user.to_owned(), mechanism, credential });
        Ok(())
    }
}
