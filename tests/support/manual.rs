//! Compiles the Rust snippets of the README and the manual as doctests.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme: "README.md",
    broker_sim_faults: "docs/broker-sim-faults.md",
    broker_sim_security: "docs/broker-sim-security.md",
    broker_sim_settings: "docs/broker-sim-settings.md",
    broker_sim_storage: "docs/broker-sim-storage.md",
    broker_sim: "docs/broker-sim.md",
    broker_sim_cli: "docs/broker-sim-cli.md",
    cli: "docs/cli.md",
    dashboard: "docs/dashboard.md",
    observability: "docs/observability.md",
    spring: "docs/spring.md",
    testing: "docs/testing.md",
    configuration: "docs/configuration.md",
    failures: "docs/failures.md",
    listeners: "docs/listeners.md",
    messaging: "docs/messaging.md",
    operating: "docs/operating.md",
    rdkafka: "docs/rdkafka.md",
    security: "docs/security.md",
    sending: "docs/sending.md",
    transactions: "docs/transactions.md",
}
