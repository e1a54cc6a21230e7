//! Operating a cluster with Kafka's tools.
