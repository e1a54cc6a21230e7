//! Access control lists, with the rules of Kafka's `StandardAuthorizer`.

mod authorizer;
mod codes;
mod entry;
mod store;
#[cfg(test)]
mod tests;

pub(crate) use authorizer::{Authorizer, Requester};
pub(crate) use codes::WireEnum;
pub use codes::{Operation, PatternType, Permission, ResourceType};
pub use entry::{Acl, Resource};
pub(crate) use store::Acls;
