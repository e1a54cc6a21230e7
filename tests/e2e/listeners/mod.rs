//! Ordering, retries, rebalances and control of listeners.
