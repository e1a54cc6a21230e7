//! The current problems of one listener.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::{Problem, ProblemKind};

/// Problems by kind and subject. Each is logged when it is raised, and not again while it stays the same.
pub(crate) struct Problems {
    listener: String,
    open: Mutex<BTreeMap<(ProblemKind, String), String>>,
}

impl Problems {
    pub(crate) fn new(listener: &str) -> Self {
        Self { listener: listener.to_owned(), open: Mutex::default() }
    }

    pub(crate) fn raise(&self, kind: ProblemKind, subject: &str, message: String) {
        let before = self.open.lock().insert((kind, subject.to_owned()), message.clone());
        if before.as_ref() == Some(&message) {
            return;
        }
        // Messages quote errors, which may quote records.
        let message = message.escape_debug();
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

    /// The gravest first.
    pub(crate) fn list(&self) -> Vec<Problem> {
        self.open.lock().iter().map(|((kind, _), message)| Problem { kind: *kind, message: message.clone() }).collect()
    }
}
