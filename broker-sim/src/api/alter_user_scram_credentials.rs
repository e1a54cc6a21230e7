//! AlterUserScramCredentials: sets or deletes one SCRAM credential for each user named.
//!
//! The client sends a salted password, so the broker never sees the password itself.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::{AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse};

use super::admin_support::{distinct, repeated, status};
use super::{Handler, RequestContext, text};
use crate::acl::{Operation, Resource};
use crate::controller::Controller;
use crate::error::ApiError;
use crate::security::{Credential, ScramMechanism};

/// The iteration counts that Kafka accepts.
const ITERATIONS: RangeInclusive<i32> = 4096..=16_384;
/// The longest user name, salt or salted password. It bounds the memory that the maximum number of users can
/// take.
const MAX_FIELD_BYTES: usize = 1024;

struct ScramAlteration<'a> {
    user: &'a str,
    mechanism: i8,
    /// `None` deletes the credential.
    upsertion: Option<&'a ScramCredentialUpsertion>,
}

impl Handler for AlterUserScramCredentialsRequest {
    async fn handle(self, cx: &RequestContext) -> AlterUserScramCredentialsResponse {
        let alterations = alterations(&self);
        let repeats = repeated(alterations.iter().map(|alteration| alteration.user));
        let allowed = cx.require(Operation::Alter, Resource::Cluster).map_err(ApiError::from);
        let altered = allowed.and_then(|()| {
            cx.broker.control(|controller| {
                respond(&alterations, |alteration| {
                    if repeats.contains(alteration.user) {
                        return Err(ApiError::new(
                            ResponseError::DuplicateResource,
                            "The request names the user twice.",
                        ));
                    }
                    alteration.apply(controller)
                })
            })
        });
        altered.unwrap_or_else(|api_error| respond(&alterations, |_| Err(api_error.clone())))
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> AlterUserScramCredentialsResponse {
        respond(&alterations(self), |_| Err(error.into()))
    }
}

fn alterations(request: &AlterUserScramCredentialsRequest) -> Vec<ScramAlteration<'_>> {
    let deletions = request.deletions.iter().map(|it| ScramAlteration {
        user: &it.name,
        mechanism: it.mechanism,
        upsertion: None,
    });
    let upsertions = request.upsertions.iter().map(|it| ScramAlteration {
        user: &it.name,
        mechanism: it.mechanism,
        upsertion: Some(it),
    });
    deletions.chain(upsertions).collect()
}

impl ScramAlteration<'_> {
    fn apply(&self, controller: &mut Controller) -> Result<(), ApiError> {
        let unacceptable =
            |message: String| Err(ApiError::new(ResponseError::UnacceptableCredential, message));
        if self.user.is_empty() {
            return unacceptable("A user needs a name.".to_owned());
        }
        let unknown =
            || ApiError::new(ResponseError::UnsupportedSaslMechanism, "There is no such SCRAM mechanism.");
        let mechanism = ScramMechanism::from_code(self.mechanism).ok_or_else(unknown)?;
        let Some(ScramCredentialUpsertion { salt, salted_password, iterations, .. }) = self.upsertion else {
            let missing =
                || ApiError::new(ResponseError::ResourceNotFound, "The user has no such credential.");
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
    alterations: &[ScramAlteration<'_>],
    mut alter: impl FnMut(&ScramAlteration<'_>) -> Result<(), ApiError>,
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
