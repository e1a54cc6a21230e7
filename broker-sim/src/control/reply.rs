//! The endpoint's responses: JSON, or an error message with an HTTP status.

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::json;
use tokio::sync::oneshot;

use super::printable::to_json;
use crate::Error;

/// One line of JSON.
pub(super) struct JsonReply(String);

/// Serializes a reply. This fails only if the value has a file path that is not Unicode.
pub(super) fn reply(value: impl Serialize) -> Result<JsonReply, HttpError> {
    let json = to_json(&value).map(JsonReply);
    json.map_err(|error| HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

impl IntoResponse for JsonReply {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, "application/json")], self.0 + "\n").into_response()
    }
}

/// Runs `answer` on a blocking thread, because a cluster's calls block. `answer` gets a function that tells
/// whether the client has disconnected or the endpoint has closed.
pub(super) async fn off_thread(
    answer: impl FnOnce(&dyn Fn() -> bool) -> Result<JsonReply, HttpError> + Send + 'static,
) -> Result<JsonReply, HttpError> {
    let (finish, finished) = oneshot::channel();
    tokio::task::spawn_blocking(move || {
        let result = answer(&|| finish.is_closed());
        let _ = finish.send(result);
    });
    finished.await.map_err(|_| HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, "the call panicked"))?
}

pub(super) struct HttpError {
    status: StatusCode,
    message: String,
}

impl HttpError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        HttpError { status, message: message.into() }
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let body = to_json(&json!({ "error": self.message })).unwrap_or_default();
        (self.status, JsonReply(body)).into_response()
    }
}

impl From<Error> for HttpError {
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
        HttpError::new(status, error.to_string())
    }
}
