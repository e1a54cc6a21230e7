//! The context of a request: who sent it, and what that client is authorized to do.

use std::net::SocketAddr;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use crate::acl::{Acls, Authorizer, Operation, Requester, Resource, WireEnum};
use crate::broker::Broker;

/// Who sent a request, and to which broker.
pub(crate) struct RequestContext {
    pub broker: Arc<Broker>,
    pub version: i16,
    pub client_id: StrBytes,
    pub peer: SocketAddr,
    /// The name of the listener that the client came in on.
    pub listener: Arc<str>,
    /// Who the client is, such as `User:alice` or `User:ANONYMOUS`.
    pub principal: Arc<str>,
}

impl RequestContext {
    /// Checks an operation without logging a denial. Use it to filter what a response lists.
    pub fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.decide(|authorizer, acls, who| authorizer.allows(acls, who, operation, resource))
    }

    /// Checks an operation on a resource that the client named. A denial is logged, because the client's
    /// error says little.
    pub fn require(&self, operation: Operation, resource: Resource<'_>) -> Result<(), ResponseError> {
        if self.may(operation, resource) {
            return Ok(());
        }
        tracing::info!("denied {operation} on {resource:?} to {:?} from {}", self.principal, self.peer.ip());
        Err(resource.denial())
    }

    pub fn may_write_some_topic(&self) -> bool {
        self.decide(|authorizer, acls, who| authorizer.allows_on_some_topic(acls, who, Operation::Write))
    }

    /// The authorized-operations bit field: one bit for each operation that the client may do to `resource`.
    pub fn operations(&self, resource: Resource<'_>) -> i32 {
        let allowed = resource.operations().iter().filter(|&&operation| self.may(operation, resource));
        allowed.fold(0, |bits, operation| bits | 1 << operation.code())
    }

    /// The authorized operations on the cluster, or none if the client may not describe the cluster.
    pub fn cluster_operations(&self) -> i32 {
        if self.may(Operation::Describe, Resource::Cluster) { self.operations(Resource::Cluster) } else { 0 }
    }

    fn decide(&self, rule: impl FnOnce(&Authorizer, &Acls, Requester<'_>) -> bool) -> bool {
        let who = Requester { principal: &self.principal, host: self.peer.ip() };
        self.broker
            .authorizer
            .as_ref()
            .is_none_or(|authorizer| rule(authorizer, &self.broker.metadata().acls, who))
    }
}
