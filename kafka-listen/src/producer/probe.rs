//! What the test kit needs to know about producers.

use std::time::Instant;

use super::pipeline::Pipeline;
use crate::config::observer::Census;
use crate::error::Unsent;

impl Census {
    /// For each producer with sends that are not over, those that no broker has confirmed. If that list is empty,
    /// only callbacks are left.
    pub(crate) fn busy_producers(&self) -> Vec<Vec<Unsent>> {
        let unsent = |pipeline: &Pipeline| {
            let gate = pipeline.gate.lock();
            (gate.is_served && !gate.in_flight.is_empty()).then(|| gate.unreported().collect())
        };
        self.all::<Pipeline>().iter().filter_map(|pipeline| unsent(pipeline)).collect()
    }

    /// Fails what the producers have not sent, and has them end.
    pub(crate) fn close_producers(&self) {
        self.all::<Pipeline>().iter().for_each(|pipeline| pipeline.begin_close(Instant::now()));
    }
}
