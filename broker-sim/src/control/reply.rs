//! What a request is answered with: JSON, or why it failed, with the HTTP status for that.

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::json;
use tokio::sync::oneshot;

use super::printable::to_json;
use crate::Error;

/// One line of JSON.
pub(super) struct Reply(String);

/// Fails only for a path that is not Unicode.
pub(super) fn reply(value: impl Serialize) -> Result<Reply, Failure> {
    let json = to_json(&value).map(Reply);
    json.map_err(|error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, "application/json")], self.0 + "\n").into_response()
    }
}

/// Runs `answer` where it may block, as a cluster's calls do. Its argument says whether the client has hung up or
/// the endpoint has closed.
pub(super) async fn off_thread(
    answer: impl FnOnce(&dyn Fn() -> bool) -> Result<Reply, Failure> + Send + 'static,
) -> Result<Reply, Failure> {
    let (finish, finished) = oneshot::channel();
    tokio::task::spawn_blocking(move || {
        let result = answer(&|| finish.is_closed());
        let _ = finish.send(result);
    });
    finished.await.map_err(|_| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "the call panicked"))?
}

pub(super) struct Failure {
    status: StatusCode,
    message: String,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Failure { status, message: message.into() }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let body = to_json(&json!({ "error": self.message })).unwrap_or_default();
        (self.status, Reply(body)).into_response()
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
