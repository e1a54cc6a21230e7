//! What the client behind a call may do.

use kafka_protocol::ResponseError;

use super::Call;
use crate::acl::{Acls, Authorizer, Coded, Operation, Requester, Resource};

impl Call {
    /// For leaving things out of a reply. A denial is not logged.
    pub fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.decide(|authorizer, acls, who| authorizer.allows(acls, who, operation, resource))
    }

    /// For what the client has asked for by name. A denial is logged, since the client is told little.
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

    /// A bit for each operation that the client may do to `resource`.
    pub fn operations(&self, resource: Resource<'_>) -> i32 {
        let allowed = resource.operations().iter().filter(|&&operation| self.may(operation, resource));
        allowed.fold(0, |bits, operation| bits | 1 << operation.code())
    }

    /// The same for the cluster, of which a client learns nothing unless it may describe it.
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
