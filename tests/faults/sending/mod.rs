//! Sending while brokers fail.
