//! DescribeUserScramCredentials: the SCRAM mechanisms and iteration counts of some users, or of all.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse};

use super::admin_support::{distinct, repeated, status_with_text};
use super::{Handler, RequestContext, text};
use crate::acl::{Operation, Resource};
use crate::controller::Metadata;
use crate::error::ApiError;
use crate::security::ScramMechanism;

impl Handler for DescribeUserScramCredentialsRequest {
    async fn handle(self, cx: &RequestContext) -> DescribeUserScramCredentialsResponse {
        if let Err(error) = cx.require(Operation::Describe, Resource::Cluster) {
            return self.refuse(cx.version, error);
        }
        let metadata = cx.broker.metadata();
        let mut users: Vec<&str> = self.users.iter().flatten().map(|user| user.name.as_str()).collect();
        let repeats = repeated(users.iter().copied());
        if users.is_empty() {
            users.extend(metadata.credentials().map(|(user, ..)| user));
        }
        let results = distinct(&users, |user| user).map(|user| match repeats.contains(user) {
            true => result(
                user,
                Err(ApiError::new(ResponseError::DuplicateResource, "The request names the user twice.")),
            ),
            false => result(user, describe(&metadata, user)),
        });
        DescribeUserScramCredentialsResponse::default().with_results(results.collect())
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> DescribeUserScramCredentialsResponse {
        // Kafka returns one result per requested user, each with an empty user name.
        let results = self.users.iter().flatten().map(|_| result("", Err(error.into())));
        DescribeUserScramCredentialsResponse::default()
            .with_error_code(error.code())
            .with_error_message(Some(error.to_string().into()))
            .with_results(results.collect())
    }
}

fn describe(metadata: &Metadata, user: &str) -> Result<Vec<CredentialInfo>, ApiError> {
    let infos = ScramMechanism::ALL.into_iter().filter_map(|mechanism| {
        let iterations = metadata.credential(user, mechanism)?.iterations;
        Some(CredentialInfo::default().with_mechanism(mechanism.code()).with_iterations(iterations as i32))
    });
    let none =
        || ApiError::new(ResponseError::ResourceNotFound, format!("The user {user:?} has no credentials."));
    Some(infos.collect::<Vec<_>>()).filter(|infos| !infos.is_empty()).ok_or_else(none)
}

fn result(user: &str, infos: Result<Vec<CredentialInfo>, ApiError>) -> DescribeUserScramCredentialsResult {
    let (code, message) = status_with_text(&infos);
    DescribeUserScramCredentialsResult::default()
        .with_user(text(user))
        .with_error_code(code)
        .with_error_message(message)
        .with_credential_infos(infos.unwrap_or_default())
}
