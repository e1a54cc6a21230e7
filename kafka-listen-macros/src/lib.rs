//! The attribute macros of kafka-listen. Use them through that crate.
