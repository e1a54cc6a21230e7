//! Service processes under load while brokers fail.
