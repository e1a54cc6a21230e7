//! AlterUserScramCredentials: sets or deletes one SCRAM credential for each user named.
//!
//! The client sends a salted password, so the broker never sees the password itself.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::{AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse};

use super::admin_support::{distinct, repeated, status};
use super::{Call, Handler, text};
use crate::acl::{Operation, Resource};
use crate::controller::Controller;
use crate::error::Refusal;
use crate::security::{Credential, ScramMechanism};

/// Kafka's bounds.
const ITERATIONS: RangeInclusive<i32> = 4096..=16_384;
/// For a name, a salt and a salted password. It bounds what a full list of users can take.
const MAX_FIELD_BYTES: usize = 1024;

struct Alteration<'a> {
    user: &'a str,
    mechanism: i8,
    /// `None` deletes.
    upsertion: Option<&'a ScramCredentialUpsertion>,
}

impl Handler for AlterUserScramCredentialsRequest {
    async fn handle(self, call: &Call) -> AlterUserScramCredentialsResponse {
        let alterations = alterations(&self);
        let repeats = repeated(alterations.iter().map(|alteration| alteration.user));
        let allowed = call.require(Operation::Alter, Resource::Cluster).map_err(Refusal::from);
        let altered = allowed.and_then(|()| {
            call.broker.control(|controller| {
                respond(&alterations, |alteration| {
                    if repeats.contains(alteration.user) {
                        return Err(Refusal::new(
                            ResponseError::DuplicateResource,
                            "The request names the user twice.",
                        ));
                    }
                    alteration.apply(controller)
                })
            })
        });
        altered.unwrap_or_else(|refusal| respond(&alterations, |_| Err(refusal.clone())))
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> AlterUserScramCredentialsResponse {
        respond(&alterations(self), |_| Err(error.into()))
    }
}

fn alterations(request: &AlterUserScramCredentialsRequest) -> Vec<Alteration<'_>> {
    let deletions = request.deletions.iter().map(|it| Alteration {
        user: &it.name,
        mechanism: it.mechanism,
        upsertion: None,
    });
    let upsertions = request.upsertions.iter().map(|it| Alteration {
        user: &it.name,
        mechanism: it.mechanism,
        upsertion: Some(it),
    });
    deletions.chain(upsertions).collect()
}

impl Alteration<'_> {
    fn apply(&self, controller: &mut Controller) -> Result<(), Refusal> {
        let unacceptable =
            |message: String| Err(Refusal::new(ResponseError::UnacceptableCredential, message));
        if self.user.is_empty() {
            return unacceptable("A user needs a name.".to_owned());
        }
        let unknown =
            || Refusal::new(ResponseError::UnsupportedSaslMechanism, "There is no such SCRAM mechanism.");
        let mechanism = ScramMechanism::from_code(self.mechanism).ok_or_else(unknown)?;
        let Some(ScramCredentialUpsertion { salt, salted_password, iterations, .. }) = self.upsertion else {
            let missing =
                || Refusal::new(ResponseError::ResourceNotFound, "The user has no such credential.");
            controller.metadata().credential(self.user, mechanism).ok_or_else(missing)?;
            return controller.set_credential(self.user, mechanism, None);
        };
        if !ITERATIONS.contains(iterations) {
            return unacceptable(format!(
                "The iterations must be from {} to {}.",
                ITERATIONS.start(),
                ITERATIONS.end()
            ));
        }
        if [self.user.len(), salt.len(), salted_password.len()]
            .iter()
            .any(|size| !(1..=MAX_FIELD_BYTES).contains(size))
        {
            return unacceptable(format!(
                "A name, salt or salted password has from 1 to {MAX_FIELD_BYTES} bytes."
            ));
        }
        let credential =
            Credential::from_salted_password(mechanism, salt, salted_password, *iterations as u32);
        controller.set_credential(self.user, mechanism, Some(credential))
    }
}

fn respond(
    alterations: &[Alteration<'_>],
    mut alter: impl FnMut(&Alteration<'_>) -> Result<(), Refusal>,
) -> AlterUserScramCredentialsResponse {
    let results = distinct(alterations, |alteration| alteration.user).map(|alteration| {
        let (code, message) = status(&alter(alteration));
        AlterUserScramCredentialsResult::default()
            .with_user(text(alteration.user))
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterUserScramCredentialsResponse::default().with_results(results.collect())
}
