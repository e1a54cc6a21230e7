//! Waits for conditions. Each panics at its deadline, naming what it waited for and what it last saw.

use std::fmt::Debug;
use std::time::{Duration, Instant};

/// Long enough for a loaded machine; only a failing test waits it out.
pub const DEADLINE: Duration = Duration::from_secs(60);

const PAUSE: Duration = Duration::from_millis(20);

/// Blocks until `probe` returns `Ok`.
#[track_caller]
pub fn ok<T, E: Debug>(what: &str, mut probe: impl FnMut() -> Result<T, E>) -> T {
    let start = Instant::now();
    loop {
        match probe() {
            Ok(value) => return value,
            Err(seen) => check_deadline(start, what, &seen),
        }
        std::thread::sleep(PAUSE);
    }
}

/// Blocks until `condition` holds.
#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    ok(what, || condition().then_some(()).ok_or(false));
}

/// Blocks until `probe` returns `expected`.
#[track_caller]
pub fn equal<T: PartialEq<U> + Debug, U: Debug>(what: &str, expected: U, mut probe: impl FnMut() -> T) {
    ok(&format!("{what} to be {expected:?}"), || compare(probe(), &expected));
}

/// [`ok`], letting other tasks run meanwhile.
pub async fn ok_async<T, E: Debug>(what: &str, mut probe: impl FnMut() -> Result<T, E>) -> T {
    let start = Instant::now();
    loop {
        match probe() {
            Ok(value) => return value,
            Err(seen) => check_deadline(start, what, &seen),
        }
        tokio::time::sleep(PAUSE).await;
    }
}

/// [`until`], letting other tasks run meanwhile.
pub async fn until_async(what: &str, mut condition: impl FnMut() -> bool) {
    ok_async(what, || condition().then_some(()).ok_or(false)).await;
}

/// [`equal`], letting other tasks run meanwhile.
pub async fn equal_async<T: PartialEq<U> + Debug, U: Debug>(
    what: &str,
    expected: U,
    mut probe: impl FnMut() -> T,
) {
    ok_async(&format!("{what} to be {expected:?}"), || compare(probe(), &expected)).await;
}

/// Awaits `future` until the deadline.
pub async fn within<F: IntoFuture>(what: &str, future: F) -> F::Output {
    let outcome = tokio::time::timeout(DEADLINE, future).await;
    outcome.unwrap_or_else(|_| panic!("waited {DEADLINE:?} for {what}"))
}

fn compare<T: PartialEq<U>, U>(seen: T, expected: &U) -> Result<(), T> {
    if seen == *expected { Ok(()) } else { Err(seen) }
}

#[track_caller]
fn check_deadline(start: Instant, what: &str, seen: &dyn Debug) {
    assert!(start.elapsed() < DEADLINE, "waited {DEADLINE:?} for {what}; last saw {seen:?}");
}
