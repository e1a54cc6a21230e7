//! From an HTTP request to a [`Call`], and from its result to a reply.

use std::iter::once;
use std::sync::Arc;

use axum::body::to_bytes;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode};
use axum::{Router, middleware};
use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, MapDeserializer};
use serde::de::{self, IntoDeserializer};
use serde_json::{Value, json};

use super::call::Call;
use super::reply::{HttpError, JsonReply, off_thread};
use super::{dashboard, guard};
use crate::Cluster;

const MAX_BODY_BYTES: usize = 64 * 1024;

pub(super) fn router(cluster: Arc<Cluster>) -> Router {
    dashboard::router(cluster.clone())
        .fallback(serve)
        .with_state(cluster)
        .layer(middleware::from_fn(guard::protect))
}

async fn serve(State(cluster): State<Arc<Cluster>>, request: Request) -> Result<JsonReply, HttpError> {
    let (head, body) = request.into_parts();
    let too_large = |_| {
        HttpError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("a body can have at most {MAX_BODY_BYTES} bytes"),
        )
    };
    let body = to_bytes(body, MAX_BODY_BYTES).await.map_err(too_large)?;
    let name = head.uri.path().trim_matches('/');
    let call = parse(name, head.uri.query().unwrap_or_default(), &body)
        .map_err(|reason| HttpError::new(StatusCode::BAD_REQUEST, reason))?;
    if head.method != Method::POST && !(head.method == Method::GET && call.only_reads()) {
        return Err(HttpError::new(
            StatusCode::METHOD_NOT_ALLOWED,
            format!("/{name} takes POST, not {}", head.method),
        ));
    }
    off_thread(move |is_abandoned| call.run(&cluster, is_abandoned)).await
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
