//! Tells a refused login or certificate from a lost connection, so that a start fails at once and names the cause.
//!
//! It relies on the English text of librdkafka's errors, because both cases have the same codes.
//! Test: `a_wrong_password_fails_the_start` in `tests/faults`. The `security` suite covers certificates.

use crate::client::rdkafka::ffi::{ErrorCode, ErrorKind};

pub(crate) fn is_rejection(code: ErrorCode, reason: &str) -> bool {
    let lost = ["Disconnected", "transport failure", "reset by peer", "Timed out"];
    let is_lost = lost.iter().any(|part| reason.contains(part));
    // Under TLS 1.3 a broker's verdict on our certificate comes after the handshake, as an alert on a read.
    reason.contains(" alert ")
        || (matches!(code.kind(), ErrorKind::Authentication | ErrorKind::SSL) && !is_lost)
}

/// Whether a consumer's error is about its group's coordinator. Test: the access rules in `tests/faults/cli`.
pub(crate) fn is_about_coordinator(reason: &str) -> bool {
    reason.starts_with("FindCoordinator")
}
