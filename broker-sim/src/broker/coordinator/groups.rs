//! The group coordinator as a broker hosts it.

use super::Hosted;
use crate::config::Settings;
use crate::controller::OFFSETS_TOPIC;
use crate::group::{GroupConfig, GroupCoordinator};

impl Hosted for GroupCoordinator {
    const TOPIC: &'static str = OFFSETS_TOPIC;
    const WRITE_TIMEOUT_SETTING: &'static str = "offsets.commit.timeout.ms";

    fn empty(settings: &Settings) -> Self {
        // Not from fastrand's own generator, which the host program may have seeded.
        GroupCoordinator::new(GroupConfig::new(settings), uuid::Uuid::new_v4().as_u64_pair().1)
    }

    fn configure(&mut self, settings: &Settings) {
        self.reconfigure(settings);
    }
}
