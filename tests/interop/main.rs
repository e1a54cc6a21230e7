//! broker-sim under Apache Kafka's own tools and other projects' clients.

mod clients;
mod groups;
mod listeners;
mod log_files;
mod shell;
mod spring;
mod streams;
