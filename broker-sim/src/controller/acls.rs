//! Adding and removing ACLs.

use kafka_protocol::ResponseError;

use super::{Change, Controller};
use crate::acl::Acl;
use crate::error::Refusal;

const MAX_ACLS: usize = 10_000;

impl Controller {
    /// Adding one that is there already changes nothing.
    pub fn add_acl(&mut self, acl: Acl) -> Result<(), Refusal> {
        acl.check()?;
        if !self.metadata.acls.contains(&acl) {
            if self.metadata.acls.count() >= MAX_ACLS {
                let message = format!("The cluster holds at most {MAX_ACLS} ACLs.");
                return Err(Refusal::new(ResponseError::PolicyViolation, message));
            }
            self.record(Change::Acl { acl, present: true });
        }
        Ok(())
    }

    /// Returns whether it was there.
    pub fn remove_acl(&mut self, acl: &Acl) -> bool {
        let was_there = self.metadata.acls.contains(acl);
        if was_there {
            self.record(Change::Acl { acl: acl.clone(), present: false });
        }
        was_there
    }
}
