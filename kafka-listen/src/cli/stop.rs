//! Ctrl-C and SIGTERM, for commands that have something to finish first.

use anyhow::Result;
use tokio::sync::watch;

use crate::app::termination;
use crate::error::Error;

/// The status that a shell gives a process ended by SIGINT.
const INTERRUPTED: i32 = 130;

pub(super) struct Interrupt(watch::Receiver<bool>);

impl Interrupt {
    /// From now on the first signal asks for a stop, and the second ends the process.
    pub(super) fn on_signal() -> Result<Self> {
        let (first, (ask, asked)) = (termination().map_err(Error::Signal)?, watch::channel(false));
        tokio::spawn(async move {
            first.await;
            let second = termination();
            ask.send_replace(true);
            if let Ok(second) = second {
                second.await;
                std::process::exit(INTERRUPTED);
            }
        });
        Ok(Self(asked))
    }

    pub(super) fn is_asked(&self) -> bool {
        *self.0.borrow()
    }

    pub(super) async fn asked(&mut self) {
        let _ = self.0.wait_for(|asked| *asked).await;
    }
}
