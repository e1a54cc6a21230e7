//! The current problems of one listener.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Problem, ProblemKind};

/// A problem whose message keeps changing is logged no more often than this.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// The open problems, by kind and subject. A problem is logged when it is raised, and again only if its message changes.
pub(crate) struct Problems {
    listener: String,
    open: Mutex<BTreeMap<(ProblemKind, String), OpenProblem>>,
}

struct OpenProblem {
    message: String,
    logged: String,
    logged_at: Instant,
}

impl Problems {
    pub(crate) fn new(listener: &str) -> Self {
        Self { listener: listener.to_owned(), open: Mutex::default() }
    }

    pub(crate) fn raise(&self, kind: ProblemKind, subject: &str, message: String) {
        let (key, mut open) = ((kind, subject.to_owned()), self.open.lock());
        if let Some(known) = open.get_mut(&key)
            && (known.logged == message || known.logged_at.elapsed() < LOG_INTERVAL)
        {
            known.message = message;
            return;
        }
        let (logged, logged_at) = (message.clone(), Instant::now());
        open.insert(key, OpenProblem { message: message.clone(), logged, logged_at });
        drop(open);
        // Messages quote errors, which may quote records, so control characters are removed.
        let message = message.replace(char::is_control, " ");
        if kind <= ProblemKind::Recovery {
            tracing::error!(listener = self.listener, "{message}");
        } else {
            tracing::warn!(listener = self.listener, "{message}");
        }
    }

    pub(crate) fn withdraw(&self, kind: ProblemKind, subject: &str) {
        self.withdraw_if(|open_kind, open_subject| open_kind == kind && open_subject == subject);
    }

    pub(crate) fn withdraw_if(&self, healed: impl Fn(ProblemKind, &str) -> bool) {
        self.open.lock().retain(|(kind, subject), _| !healed(*kind, subject));
    }

    /// Lists the most serious problem first.
    pub(crate) fn list(&self) -> Vec<Problem> {
        self.open
            .lock()
            .iter()
            .map(|((kind, _), open)| Problem { kind: *kind, message: open.message.clone() })
            .collect()
    }
}
