//! Keeps web pages out. The endpoint has no password, and a browser lets any page send requests to loopback.

use axum::http::HeaderMap;
use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;

const OWN_NAMES: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];

/// Says why a request with these headers is refused.
pub(super) fn check(headers: &HeaderMap) -> Result<(), &'static str> {
    // Another name means that someone has pointed their own domain at this machine.
    let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let Some(host) = host.filter(|host| OWN_NAMES.iter().any(|name| host.host().eq_ignore_ascii_case(name)))
    else {
        return Err("the control endpoint answers only to the host names localhost and 127.0.0.1");
    };
    let own_origin = format!("http://{host}");
    let is_own_origin = headers.get_all(ORIGIN).iter().all(|origin| *origin == own_origin);
    // A link or an image has no Origin, but browsers say where it was found.
    let is_own_site =
        headers.get_all("sec-fetch-site").iter().all(|site| site == "same-origin" || site == "none");
    if is_own_origin && is_own_site {
        Ok(())
    } else {
        Err("the control endpoint refuses requests from other web origins")
    }
}
