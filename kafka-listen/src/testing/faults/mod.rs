//! Reruns a scenario under faults that a seed chooses.

pub(super) mod injector;
pub(super) mod strike;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;

use self::injector::{FaultJournal, Plan};
use self::strike::FaultKind;
use super::builder::TestKafkaBuilder;
use super::error::Bullets;
use super::kafka::TestKafka;
use crate::handler::Failure;

/// The environment variable that replays one seed.
const SEED_VARIABLE: &str = "FAULT_SEED";

const DEFAULT_RUNS: u64 = 8;

/// Enough for a failover to move every leader.
const DEFAULT_BROKERS: usize = 3;

/// What a scenario may return: `()` or a `Result`.
#[diagnostic::on_unimplemented(message = "a scenario returns `()` or a `Result`, not `{Self}`")]
pub trait Outcome {
    /// Why the scenario failed, if it did.
    fn failure(self) -> Option<String>;
}

impl Outcome for () {
    fn failure(self) -> Option<String> {
        None
    }
}

impl<T, E: fmt::Debug> Outcome for Result<T, E> {
    fn failure(self) -> Option<String> {
        self.err().map(|error| format!("{error:?}"))
    }
}

/// One run of a scenario under faults.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FaultRun {
    /// What replays it.
    pub seed: u64,
    /// `redelivery`, `rebalance`, `lost replies` or `failover`.
    pub fault: &'static str,
    /// What was done, in order.
    pub events: Vec<String>,
    /// How many times a record reached a handler that had succeeded with it before.
    pub repeats: usize,
}

/// Why a scenario did not pass under faults. Its `Debug` output is its message.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum FaultError {
    /// It fails under the faults of one seed.
    #[error(
        "the scenario passes without faults, but fails under seed {} ({}): {failure}\nwhat was done:{}\n\
         to replay it, run this test with {SEED_VARIABLE}={}",
        run.seed, run.fault, Bullets(&run.events), run.seed
    )]
    Caught {
        /// The run that failed.
        run: FaultRun,
        /// The scenario's error, or the message of its panic.
        failure: String,
    },

    /// It fails with no fault at all.
    #[error("the scenario fails even without faults: {0}")]
    FailsAnyway(String),

    /// The faults could not be applied, so a pass would prove nothing.
    #[error("the scenario was not put to the test: {0}")]
    Untested(String),
}

impl fmt::Debug for FaultError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl TestKafkaBuilder {
    /// Runs `scenario` as [`run`](Self::run) does: once without faults, then once for each seed, on a new cluster each time.
    ///
    /// The scenario makes its own state, starts its apps, and asserts after [`settled`](TestKafka::settled). The faults
    /// repeat records, as production may, and never cost one an attempt. If the variable `FAULT_SEED` is set, only that
    /// seed is tried. A seed fixes the faults, but not the timing of threads.
    ///
    /// # Errors
    /// At the first run in which the scenario returns an error or panics.
    #[track_caller]
    pub fn run_under_faults<T: Outcome>(
        mut self,
        mut scenario: impl AsyncFnMut(TestKafka) -> T,
    ) -> Result<Vec<FaultRun>, FaultError> {
        self.brokers.get_or_insert(DEFAULT_BROKERS);
        let seeds = self.seeds()?;
        let mut play = |seed, records| {
            let journal = Arc::<Mutex<FaultJournal>>::default();
            let plan = Plan { seed, records, journal: Arc::clone(&journal) };
            let run = || self.clone().run_with(Some(plan), async |kafka| scenario(kafka).await.failure());
            let failure = catch_unwind(AssertUnwindSafe(run))
                .unwrap_or_else(|panic| Some(Failure::panicked(panic).to_string()));
            (std::mem::take(&mut *journal.lock()), failure)
        };

        let records = match play(None, 0) {
            (_, Some(failure)) => return Err(FaultError::FailsAnyway(failure)),
            (FaultJournal { records: 0, .. }, None) => {
                return Err(FaultError::Untested(
                    "no listener got a record from the test's cluster".to_owned(),
                ));
            }
            (journal, None) => journal.records,
        };
        let mut runs = Vec::new();
        for seed in seeds {
            let fault = FaultKind::of(seed);
            // Said beforehand, in case the run never ends.
            eprintln!("running under faults with {SEED_VARIABLE}={seed} ({})", fault.name());
            let (FaultJournal { events, repeats, .. }, failure) = play(Some(seed), records);
            let run = FaultRun { seed, fault: fault.name(), events, repeats };
            if let Some(failure) = failure {
                return Err(FaultError::Caught { run, failure });
            } else if fault == FaultKind::Redelivery && run.events.is_empty() {
                let reason =
                    "no record could be delivered again; wait with `settled()` while the app is running";
                return Err(FaultError::Untested(reason.to_owned()));
            }
            runs.push(run);
        }
        Ok(runs)
    }

    fn seeds(&self) -> Result<impl Iterator<Item = u64> + use<>, FaultError> {
        let (first, count) = match std::env::var(SEED_VARIABLE).ok().filter(|text| !text.is_empty()) {
            Some(text) => {
                let wrong = |_| FaultError::Untested(format!("{SEED_VARIABLE} takes a number, not {text:?}"));
                (text.trim().parse().map_err(wrong)?, 1)
            }
            None => {
                (self.seed.unwrap_or_else(|| fastrand::u32(..).into()), self.runs.unwrap_or(DEFAULT_RUNS))
            }
        };
        if count == 0 {
            return Err(FaultError::Untested("`runs` is 0".to_owned()));
        }
        Ok((0..count).map(move |run| first.wrapping_add(run)))
    }
}
