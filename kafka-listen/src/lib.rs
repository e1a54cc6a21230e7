//! Annotated Kafka listeners and a `KafkaTemplate` for Rust services.
