//! Kafka's tools read broker-sim's files.
