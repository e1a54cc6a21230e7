//! Listeners while brokers fail.
