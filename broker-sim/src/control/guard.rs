//! Refuses requests from other web pages. The endpoint has no password, and a browser lets any page send
//! requests to loopback.

use axum::extract::Request;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, ORIGIN, X_CONTENT_TYPE_OPTIONS, X_FRAME_OPTIONS,
};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::reply::HttpError;

const OWN_NAMES: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];

/// The dashboard loads only its own files, cannot be framed, and cannot turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// Middleware for every path: checks where the request comes from, and adds security headers to the response.
pub(super) async fn protect(request: Request, next: Next) -> Response {
    let response = match check(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(reason) => HttpError::new(StatusCode::FORBIDDEN, reason).into_response(),
    };
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_FRAME_OPTIONS, "DENY"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ];
    (headers, response).into_response()
}

/// Says why a request with these headers is refused.
fn check(headers: &HeaderMap) -> Result<(), &'static str> {
    // Any other host name means that someone has pointed their own domain at this machine (DNS rebinding).
    let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let Some(host) = host.filter(|host| OWN_NAMES.iter().any(|name| host.host().eq_ignore_ascii_case(name)))
    else {
        return Err("the control endpoint answers only to the host names localhost and 127.0.0.1");
    };
    let own_origin = format!("http://{host}");
    let is_own_origin = headers.get_all(ORIGIN).iter().all(|origin| *origin == own_origin);
    // A request from a link or an image has no Origin header, but browsers send Sec-Fetch-Site.
    let is_own_site =
        headers.get_all("sec-fetch-site").iter().all(|site| site == "same-origin" || site == "none");
    if is_own_origin && is_own_site {
        Ok(())
    } else {
        Err("the control endpoint refuses requests from other web origins")
    }
}
