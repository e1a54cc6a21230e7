//! What the whole test process has logged at `INFO` and above. Tests tell their own lines by a unique name.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::Once;

use parking_lot::Mutex;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

const KEPT_LINES: usize = 100_000;

static LINES: Mutex<VecDeque<String>> = Mutex::new(VecDeque::new());

/// Starts keeping lines, unless the process has a subscriber. They also go to the output of failed tests.
pub fn capture() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        // With spans on, no test would take the path that a service takes by default.
        let filter = Targets::new()
            .with_default(LevelFilter::INFO)
            .with_target("kafka_listen::spans", LevelFilter::OFF);
        let _ = tracing_subscriber::fmt().with_writer(|| Keeper).finish().with(filter).try_init();
    });
}

/// The lines that contain every one of `parts`.
pub fn containing(parts: &[&str]) -> Vec<String> {
    LINES.lock().iter().filter(|line| parts.iter().all(|part| line.contains(part))).cloned().collect()
}

/// The subscriber hands over each event in one write.
struct Keeper;

impl Write for Keeper {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(event).trim_end().to_owned();
        eprintln!("{line}");
        let mut lines = LINES.lock();
        if lines.len() == KEPT_LINES {
            lines.pop_front();
        }
        lines.push_back(line);
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
