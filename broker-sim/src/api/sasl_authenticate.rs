//! SaslAuthenticate, where it is out of place: with no exchange under way. See [`Login`](super::Login).

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse};

use super::{Call, Handler, text};

impl Handler for SaslAuthenticateRequest {
    async fn handle(self, call: &Call) -> SaslAuthenticateResponse {
        let refusal = self.refuse(call.version, ResponseError::IllegalSaslState);
        refusal.with_error_message(Some(text("No SASL exchange is under way on this connection.")))
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> SaslAuthenticateResponse {
        SaslAuthenticateResponse::default()
            .with_error_code(error.code())
            .with_error_message(Some(text(&error.to_string())))
    }
}
