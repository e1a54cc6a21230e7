//! What a handler's signature asks of its listener.

use super::argument::{ArgumentKind, FromCall};
use crate::codec::StateType;

/// What a handler's signature asks of its listener. It is public only because `#[kafka_listener]` builds one.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Needs {
    /// It does not yield, and so needs threads of its own.
    pub(crate) blocking: bool,
    /// It takes a batch.
    pub(crate) batch: bool,
    /// It takes an acknowledgment.
    pub(crate) manual: bool,
    pub(crate) states: Vec<StateType>,
    /// Why its arguments do not go together.
    pub(crate) conflict: Option<&'static str>,
    kinds: Vec<ArgumentKind>,
}

impl Needs {
    /// An async handler with no arguments.
    pub fn new() -> Self {
        Self::default()
    }

    /// The handler blocks, so it runs on the framework's own threads.
    pub fn blocking(self) -> Self {
        Self { blocking: true, ..self }
    }

    /// The handler makes an `A` with [`Call::argument`](super::Call::argument).
    pub fn argument<A: FromCall>(mut self) -> Self {
        self.batch |= A::KIND == ArgumentKind::Batch;
        self.manual |= A::KIND == ArgumentKind::Acknowledgment;
        self.states.extend(A::required_states());
        self.conflict = self.conflict.or(A::KIND.conflict(&self.kinds));
        self.kinds.push(A::KIND);
        self
    }
}
