//! Sending, placement and configuration.
