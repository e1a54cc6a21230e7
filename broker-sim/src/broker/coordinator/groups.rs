//! The group coordinator as a broker hosts it.

use super::Hosted;
use crate::config::Settings;
use crate::controller::OFFSETS_TOPIC;
use crate::group::{GroupConfig, GroupCoordinator};
use crate::random::fresh_seed;

impl Hosted for GroupCoordinator {
    const TOPIC: &'static str = OFFSETS_TOPIC;
    const WRITE_TIMEOUT_SETTING: &'static str = "offsets.commit.timeout.ms";

    fn empty(settings: &Settings) -> Self {
        GroupCoordinator::new(GroupConfig::new(settings), fresh_seed())
    }

    fn configure(&mut self, settings: &Settings) {
        self.reconfigure(settings);
    }
}
