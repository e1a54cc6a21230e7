//! TLS and SASL, seen from the wire.

mod sasl;
#[cfg(feature = "tls")]
mod tls;

use broker_sim::{Acl, Cluster, Operation, Resource};
use kafka_protocol::messages::{
    MetadataRequest, MetadataResponse, SaslAuthenticateRequest, SaslHandshakeRequest,
};
use wire::text;

fn handshake(mechanism: &str) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(text(mechanism))
}

fn message(text: &str) -> SaslAuthenticateRequest {
    SaslAuthenticateRequest::default().with_auth_bytes(text.to_owned().into())
}

/// Makes a topic that only `user` may see, so that a reply to [`all_topics`] shows whom the broker takes a client for.
fn topic_only_for(cluster: &Cluster, topic: &str, user: &str) {
    cluster.create_topic(topic, 1, 1).unwrap();
    cluster.add_acl(Acl::allow(user, Operation::Describe, Resource::Topic(topic))).unwrap();
}

fn all_topics() -> MetadataRequest {
    MetadataRequest::default().with_topics(None)
}

fn names(reply: MetadataResponse) -> Vec<String> {
    reply.topics.into_iter().map(|topic| topic.name.unwrap().to_string()).collect()
}

#[cfg(not(feature = "tls"))]
#[test]
fn a_tls_listener_names_the_feature_that_it_needs() {
    let error = Cluster::builder().config("listeners", "SSL://:0").start().unwrap_err();
    assert!(error.to_string().contains("cargo feature \"tls\""), "{error}");
}
