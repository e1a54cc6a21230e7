//! Runs one listener's members of a consumer group.
//!
//! ```text
//! consumer ─► poll ─► member (state) ─► dispatcher ─► worker ─► handler
//!                       ▲ commits what is settled        │ ack state: return value, ack, sends
//!                       └── assigned partition (marks) ◄─┘
//! ```

mod beat;
mod commits;
mod container;
mod event;
mod partition;
mod poll;
#[cfg(feature = "testing")]
mod probe;
mod report;
mod settings;
#[cfg(test)]
mod simulation;
mod stall;
mod state;
mod thread;
mod topic_watcher;
mod topics;

pub(crate) use self::container::Container;
pub use self::container::SeekTo;
#[cfg(feature = "testing")]
pub(crate) use self::probe::{Held, Inspection};
