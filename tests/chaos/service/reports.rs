//! What the library tells an operator, passed on to the test.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Mutex;
use std::time::Duration;

use chaos::journal::Kind;
use kafka_listen::AppHandle;

use crate::Service;

/// The warnings that announce repeats. The checker accepts no repeat that a live member has not warned of.
const WARNINGS: [(&str, Kind); 3] = [
    ("not committed before the partition moved", Kind::Unsaved),
    ("the group has moved on without this member", Kind::Evicted),
    ("the drain deadline has passed", Kind::Overdue),
];

/// Writes the log to the run's folder, and notes those warnings in the journal.
pub fn follow_log(service: &'static Service) -> io::Result<()> {
    let file = File::create(service.setup.folder.join(format!("member-{}.log", service.setup.member)))?;
    tracing_subscriber::fmt().with_writer(Mutex::new(Log { service, file })).init();
    let default_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if panic.payload().downcast_ref() != Some(&crate::handlers::ON_PURPOSE) {
            default_hook(panic);
            std::process::abort();
        }
    }));
    Ok(())
}

struct Log {
    service: &'static Service,
    file: File,
}

impl Write for Log {
    /// The subscriber hands over each event in one write.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(event);
        if let Some((_, kind)) = WARNINGS.iter().find(|(warning, _)| line.contains(warning)) {
            let partition =
                line.split_whitespace().find_map(|word| word.strip_prefix("partition=")?.parse().ok());
            self.service.note(*kind, partition.unwrap_or(0), 0);
        }
        self.file.write_all(event).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Prints a line once health shows that the listener takes in no more records.
pub async fn announce_full_window(app: AppHandle) {
    while !app.health().listeners[0].partitions.iter().any(|partition| partition.window_full) {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    println!("{}", chaos::WINDOW_FULL);
}
