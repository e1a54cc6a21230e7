//! ApiVersions: the table of what is served.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::{Handler, Outcome, RequestContext, served};

impl Handler for ApiVersionsRequest {
    async fn handle(self, cx: &RequestContext) -> ApiVersionsResponse {
        let software = [&self.client_software_name, &self.client_software_version];
        if cx.version >= 3 && !software.into_iter().all(|label| is_valid_label(label)) {
            return self.refuse(cx.version, ResponseError::InvalidRequest);
        }
        ApiVersionsResponse::default().with_api_keys(advertised().collect())
    }

    fn refuse(&self, _version: i16, error: ResponseError) -> ApiVersionsResponse {
        ApiVersionsResponse::default().with_error_code(error.code())
    }
}

/// The response to an unsupported ApiVersions version. It lists the supported ones, in version 0, which every
/// client can read.
pub(super) fn too_new() -> Outcome {
    let own = advertised().filter(|api| api.api_key == ApiKey::ApiVersions as i16);
    let response = ApiVersionsResponse::default().with_error_code(ResponseError::UnsupportedVersion.code());
    Outcome::reply(&response.with_api_keys(own.collect()), 0)
}

fn advertised() -> impl Iterator<Item = ApiVersion> {
    served().map(|(key, versions)| {
        // Advertise Produce 0, as Kafka does. Without it, librdkafka before 2.11.1 turns compression off.
        let oldest = if key == ApiKey::Produce { 0 } else { *versions.start() };
        ApiVersion::default()
            .with_api_key(key as i16)
            .with_min_version(oldest)
            .with_max_version(*versions.end())
    })
}

fn is_valid_label(label: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    label.starts_with(is_edge)
        && label.ends_with(is_edge)
        && label.chars().all(|c| is_edge(c) || "-.".contains(c))
}
