//! TLS, SASL and ACLs. The tests run unchanged on broker-sim and under `tests/kafka/kafka run --secure`.

#[cfg(feature = "security")]
mod clients;
#[cfg(feature = "security")]
mod java;
#[cfg(feature = "security")]
mod secured;

#[cfg(not(feature = "security"))]
#[test]
fn has_its_feature() {
    panic!("run this suite with `--features security`");
}
