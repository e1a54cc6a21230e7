//! Why a request failed, with the HTTP status for it.

use axum::http::StatusCode;

use crate::Error;

pub(super) struct Failure {
    pub status: StatusCode,
    pub message: String,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Failure { status, message: message.into() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Config { .. } | Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::UnknownBroker(_)
            | Error::UnknownTopic(_)
            | Error::UnknownPartition { .. }
            | Error::NoReplica { .. }
            | Error::UnknownGroup(_)
            | Error::UnknownMember { .. } => StatusCode::NOT_FOUND,
            Error::BrokerDown(_)
            | Error::NoLeader { .. }
            | Error::NoCoordinator(_)
            | Error::Refused { .. } => StatusCode::CONFLICT,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Failure::new(status, error.to_string())
    }
}
