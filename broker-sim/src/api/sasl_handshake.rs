//! SaslHandshake on a listener without SASL, or with no session to renew, which is an error.
//! [`Login`](super::Login) handles the valid requests.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslHandshakeRequest, SaslHandshakeResponse};

use super::{Handler, RequestContext};

impl Handler for SaslHandshakeRequest {
    async fn handle(self, cx: &RequestContext) -> SaslHandshakeResponse {
        self.refuse(cx.version, ResponseError::IllegalSaslState)
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> SaslHandshakeResponse {
        SaslHandshakeResponse::default().with_error_code(error.code())
    }
}
