//! Tests that run unchanged on broker-sim and, with `KAFKA_BOOTSTRAP_SERVERS` set, on Apache Kafka.

mod cli;
mod configuration;
mod groups;
mod handlers;
mod listeners;
mod sending;
