//! A Kafka cluster in one process, for tests and local development.
