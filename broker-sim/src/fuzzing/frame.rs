//! Parses a request, and then builds its error response, which echoes parts of the request.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::Encodable;

use crate::api;

pub fn run(frame: &[u8]) -> bool {
    let Ok(request) = api::parse(Bytes::copy_from_slice(frame)) else { return false };
    request.body.fail(request.header.request_api_version, ResponseError::UnknownServerError);
    true
}

/// A few requests for each version of each API. Bodies of small random numbers are tried until some parse.
/// That yields non-empty arrays without listing every message's fields here.
pub fn seeds() -> Vec<Vec<u8>> {
    const EACH: usize = 3;
    let (mut seeds, mut rng) = (Vec::new(), fastrand::Rng::with_seed(1));
    for (key, version) in
        api::served().flat_map(|(key, versions)| versions.map(move |version| (key, version)))
    {
        let mut header = Vec::new();
        RequestHeader::default()
            .with_request_api_key(key as i16)
            .with_request_api_version(version)
            .encode(&mut header, key.request_header_version(version))
            .expect("a header fits any version");
        let candidates = std::iter::repeat_with(|| {
            let share_of_zeros = rng.f32();
            let body = (0..160).map(|_| if rng.f32() < share_of_zeros { 0 } else { rng.u8(1..=2) });
            header.iter().copied().chain(body).collect::<Vec<_>>()
        });
        seeds.extend(candidates.filter(|frame| api::parse(Bytes::copy_from_slice(frame)).is_ok()).take(EACH));
    }
    seeds
}
