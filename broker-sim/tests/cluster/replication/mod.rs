//! Placement, failover and faults.
