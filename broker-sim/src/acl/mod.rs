//! Access control lists, with the rules of Kafka's `StandardAuthorizer`.

mod authorizer;
mod entry;
mod store;
#[cfg(test)]
mod tests;

pub(crate) use authorizer::{Authorizer, Requester};
pub(crate) use entry::Coded;
pub use entry::{Acl, Operation, PatternType, Permission, Resource, ResourceType};
pub(crate) use store::Acls;
