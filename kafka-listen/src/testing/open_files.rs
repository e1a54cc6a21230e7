//! Keeps tests that run side by side within the process's limit on open files.

use std::sync::LazyLock;

use tokio::sync::{Semaphore, SemaphorePermit};

/// Sockets and log files: enough for each broker, with a few topics and an app or two.
const FILES_FOR_A_BROKER: usize = 64;

/// More than any machine needs for the tests that it can run at once.
const MOST_FILES: u64 = 1 << 16;

/// How many brokers there is room for. The usual soft limit is 1,024 or 256, and the hard one far higher.
static BROKERS: LazyLock<usize> = LazyLock::new(|| {
    let files = rlimit::increase_nofile_limit(MOST_FILES).unwrap_or(MOST_FILES).min(MOST_FILES);
    (files as usize / FILES_FOR_A_BROKER).max(1)
});

static ROOM: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(*BROKERS));

/// Blocks until there is room for a test with this many brokers. One that is too large for any runs alone.
pub(super) fn wait_for_room(brokers: usize) -> SemaphorePermit<'static> {
    // The one more is for its runtimes and clients.
    let wanted = brokers.saturating_add(1).min(*BROKERS) as u32;
    pollster::block_on(ROOM.acquire_many(wanted)).expect("it is never closed")
}
