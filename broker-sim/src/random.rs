//! Seeds and ids.

use uuid::Uuid;

/// A random seed. It does not come from fastrand's global generator, which the host program may have seeded.
pub(crate) fn fresh_seed() -> u64 {
    Uuid::new_v4().as_u64_pair().1
}

/// An id from a state machine's own generator, so that the machine stays deterministic.
pub(crate) fn seeded_id(rng: &mut fastrand::Rng) -> Uuid {
    uuid::Builder::from_random_bytes(rng.u128(..).to_be_bytes()).into_uuid()
}
