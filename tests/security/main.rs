//! TLS, SASL and ACLs. The tests run unchanged on broker-sim and under `tests/kafka/kafka run --secure`.

mod clients;
mod java;
mod secured;
