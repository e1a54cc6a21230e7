//! The embedded protocols that classic members offer. The coordinator can parse only the consumer protocol.

use std::collections::BTreeSet;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription, JoinGroupRequest};
use kafka_protocol::protocol::{Decodable, Encodable, Message};

/// The protocol type of consumers. Other types, such as Connect's, are opaque.
pub(super) const CONSUMER: &str = "consumer";

/// An assignor that a member supports, with the member's input to it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Protocol {
    pub name: String,
    pub metadata: Bytes,
}

/// The protocols of a JoinGroup request, most preferred first. They are copied so that they do not keep the
/// request's frame in memory.
pub(super) fn offered(request: &JoinGroupRequest) -> Vec<Protocol> {
    let offers = request.protocols.iter();
    offers
        .map(|offer| Protocol {
            name: offer.name.to_string(),
            metadata: Bytes::copy_from_slice(&offer.metadata),
        })
        .collect()
}

/// The names that are in every list.
pub(super) fn common<'a>(lists: impl Iterator<Item = &'a [Protocol]>) -> BTreeSet<&'a str> {
    let names = lists.map(|list| list.iter().map(|protocol| protocol.name.as_str()).collect());
    names.reduce(|common: BTreeSet<_>, names| &common & &names).unwrap_or_default()
}

pub(super) fn subscription(metadata: &Bytes) -> Option<ConsumerProtocolSubscription> {
    // Like Kafka, fall back to the fields of version 0 if the later fields cannot be parsed.
    decode(metadata, ConsumerProtocolSubscription::VERSIONS.max).or_else(|| decode(metadata, 0))
}

/// A member that was assigned nothing may have no bytes at all.
pub(super) fn assignment(bytes: &Bytes) -> Option<ConsumerProtocolAssignment> {
    if bytes.is_empty() {
        Some(Default::default())
    } else {
        decode(bytes, ConsumerProtocolAssignment::VERSIONS.max)
    }
}

/// Encodes an assignment in the version of the `subscription` that it answers.
pub(super) fn encode_assignment(partitions: Vec<TopicPartition>, subscription: &[u8]) -> Bytes {
    let version = (&mut &*subscription).try_get_i16().unwrap_or(0);
    let version = version.clamp(0, ConsumerProtocolAssignment::VERSIONS.max);
    let mut bytes = BytesMut::new();
    bytes.put_i16(version);
    let assignment = ConsumerProtocolAssignment::default().with_assigned_partitions(partitions);
    assignment.encode(&mut bytes, version).expect("the names of existing topics fit the schema");
    bytes.freeze()
}

/// Later versions only add fields at the end, so they are read as version `newest`.
fn decode<T: Decodable>(bytes: &Bytes, newest: i16) -> Option<T> {
    let mut bytes = bytes.clone();
    let version = bytes.try_get_i16().ok()?;
    T::decode(&mut bytes, version.min(newest)).ok()
}
