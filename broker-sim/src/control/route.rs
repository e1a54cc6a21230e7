//! From an HTTP request to a [`Call`], and from its result to a reply.

use std::iter::once;
use std::sync::Arc;

use axum::Router;
use axum::body::to_bytes;
use axum::extract::{Request, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, MapDeserializer};
use serde::de::{self, IntoDeserializer};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::call::Call;
use super::failure::Failure;
use super::guard;
use super::printable::to_json;
use crate::Cluster;

const MAX_BODY_BYTES: usize = 64 * 1024;

pub(super) fn router(cluster: Arc<Cluster>) -> Router {
    Router::new().fallback(respond).with_state(cluster)
}

async fn respond(State(cluster): State<Arc<Cluster>>, request: Request) -> Response {
    let (status, body) = match serve(cluster, request).await {
        Ok(body) => (StatusCode::OK, body),
        Err(Failure { status, message }) => {
            (status, to_json(&json!({ "error": message })).unwrap_or_default())
        }
    };
    let headers = [
        (CONTENT_TYPE, "application/json"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ];
    (status, headers, body + "\n").into_response()
}

async fn serve(cluster: Arc<Cluster>, request: Request) -> Result<String, Failure> {
    let (head, body) = request.into_parts();
    guard::check(&head.headers).map_err(|reason| Failure::new(StatusCode::FORBIDDEN, reason))?;
    let too_large = |_| {
        Failure::new(StatusCode::PAYLOAD_TOO_LARGE, format!("a body can have at most {MAX_BODY_BYTES} bytes"))
    };
    let body = to_bytes(body, MAX_BODY_BYTES).await.map_err(too_large)?;
    let name = head.uri.path().trim_matches('/');
    let call = parse(name, head.uri.query().unwrap_or_default(), &body)
        .map_err(|reason| Failure::new(StatusCode::BAD_REQUEST, reason))?;
    if head.method != Method::POST && !(head.method == Method::GET && call.only_reads()) {
        return Err(Failure::new(
            StatusCode::METHOD_NOT_ALLOWED,
            format!("/{name} takes POST, not {}", head.method),
        ));
    }

    // The receiver goes when the client hangs up or the endpoint closes, and that ends a wait.
    let (reply, replied) = oneshot::channel();
    tokio::task::spawn_blocking(move || {
        let result = call.run(&cluster, &|| reply.is_closed());
        let _ = reply.send(result);
    });
    replied.await.map_err(|_| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, format!("/{name} panicked")))?
}

/// The path names the call. Its arguments are in the query string, or else in a JSON body.
fn parse(name: &str, query: &str, body: &[u8]) -> Result<Call, String> {
    if body.is_empty() {
        let named = MapDeserializer::new(once((name, Query(query))));
        return Call::deserialize(MapAccessDeserializer::new(named)).map_err(|error| error.to_string());
    }
    if !query.is_empty() {
        return Err("give the arguments in the query string or in the body, not in both".to_owned());
    }
    let arguments: Value =
        serde_json::from_slice(body).map_err(|error| format!("the body is not JSON: {error}"))?;
    serde_json::from_value(json!({ name: arguments })).map_err(|error| error.to_string())
}

struct Query<'a>(&'a str);

impl<'a> IntoDeserializer<'a, de::value::Error> for Query<'a> {
    type Deserializer = serde_urlencoded::Deserializer<'a>;

    fn into_deserializer(self) -> Self::Deserializer {
        serde_urlencoded::Deserializer::new(form_urlencoded::parse(self.0.as_bytes()))
    }
}
