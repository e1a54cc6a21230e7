//! Kafka's tools on groups and their offsets.
