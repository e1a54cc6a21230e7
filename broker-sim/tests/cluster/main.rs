//! Whole clusters, driven through the protocol, the library and the binary.

mod admin;
mod authentication;
mod groups;
mod replication;
mod storage;
