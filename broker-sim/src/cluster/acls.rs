//! Turning access control on, and changing who may do what.

use super::{Cluster, ClusterBuilder};
use crate::acl::{Acl, Authorizer};
use crate::config::STANDARD_AUTHORIZER;
use crate::error::{Error, Result};

impl ClusterBuilder {
    /// Denies clients all that no [`Acl`] allows. Calls on the [`Cluster`] itself are never denied.
    ///
    /// This sets `authorizer.class.name`. The settings `super.users` and `allow.everyone.if.no.acl.found`
    /// make exceptions.
    ///
    /// ```
    /// # fn main() -> broker_sim::Result<()> {
    /// use broker_sim::{Acl, Cluster, Operation, Resource};
    ///
    /// let cluster = Cluster::builder().topic("orders", 1, 1).enforce_acls().start()?;
    /// cluster.add_acl(Acl::allow("ANONYMOUS", Operation::Write, Resource::Topic("orders")))?;
    /// # Ok(()) }
    /// ```
    pub fn enforce_acls(self) -> Self {
        self.config("authorizer.class.name", STANDARD_AUTHORIZER)
    }
}

impl Cluster {
    /// Every ACL.
    pub fn acls(&self) -> Vec<Acl> {
        self.metadata().acls.iter().cloned().collect()
    }

    /// Adds an ACL, which holds from the next request on. Fails unless ACLs are
    /// [enforced](ClusterBuilder::enforce_acls), so that no test relies on a denial that would not happen.
    pub fn add_acl(&self, acl: Acl) -> Result<()> {
        if Authorizer::new(&self.settings.cluster).is_none() {
            return Err(Error::Invalid(
                "ACLs are not enforced: start with enforce_acls() or --enforce-acls".to_owned(),
            ));
        }
        Ok(self.hub.control(|controller| controller.add_acl(acl))??)
    }

    /// Removes the ACL that equals this one. Fails if there is none.
    pub fn remove_acl(&self, acl: &Acl) -> Result<()> {
        let was_there = self.hub.control(|controller| controller.remove_acl(acl))?;
        was_there.then_some(()).ok_or_else(|| Error::Invalid(format!("there is no such ACL as {acl:?}")))
    }
}
