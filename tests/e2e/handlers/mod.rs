//! What handlers take and return.
