//! SaslHandshake, where it is out of place: with no SASL, or with no session to renew. See [`Login`](super::Login).

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslHandshakeRequest, SaslHandshakeResponse};

use super::{Call, Handler};

impl Handler for SaslHandshakeRequest {
    async fn handle(self, call: &Call) -> SaslHandshakeResponse {
        self.refuse(call.version, ResponseError::IllegalSaslState)
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> SaslHandshakeResponse {
        SaslHandshakeResponse::default().with_error_code(error.code())
    }
}
