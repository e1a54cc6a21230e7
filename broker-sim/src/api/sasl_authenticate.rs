//! SaslAuthenticate when no SASL exchange is under way, which is an error. [`Login`](super::Login) handles
//! the valid requests.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse};

use super::{Handler, RequestContext, text};

impl Handler for SaslAuthenticateRequest {
    async fn handle(self, cx: &RequestContext) -> SaslAuthenticateResponse {
        let error_response = self.refuse(cx.version, ResponseError::IllegalSaslState);
        error_response.with_error_message(Some(text("No SASL exchange is under way on this connection.")))
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> SaslAuthenticateResponse {
        SaslAuthenticateResponse::default()
            .with_error_code(error.code())
            .with_error_message(Some(text(&error.to_string())))
    }
}
