//! The state that a template's encoders can read: its own, over that of the app that has adopted it.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use crate::codec::States;

/// Shared by a template and its clones.
#[derive(Default)]
pub(super) struct TemplateStates {
    /// The values from calls of `with_state`, which take precedence over an app's.
    given: States,
    own: Arc<States>,
    /// The states of the app's copy of the template. They often hold the template, so a strong reference would leak.
    adopted: OnceLock<Weak<States>>,
    /// The same for a later app, if the first failed to start. It is apart so that the usual send takes no lock.
    adopted_again: Mutex<Weak<States>>,
}

impl TemplateStates {
    /// The states of the app's copy while an app has the template, and otherwise the template's own.
    #[inline]
    pub(super) fn current(&self) -> Cow<'_, Arc<States>> {
        let Some(first) = self.adopted.get() else { return Cow::Borrowed(&self.own) };
        let adopted = first.upgrade().or_else(|| self.adopted_again.lock().upgrade());
        adopted.map_or(Cow::Borrowed(&self.own), Cow::Owned)
    }

    pub(super) fn and<T: Clone + Send + Sync + 'static>(&self, state: T) -> Self {
        Self::new(self.given.and(state), &self.current())
    }

    /// Returns the states for the app's copy, and shares them with the clones that exist already.
    pub(super) fn adopt(&self, app: &States) -> Self {
        let copy = Self::new(self.given.clone(), app);
        if let Err(later) = self.adopted.set(Arc::downgrade(&copy.own)) {
            *self.adopted_again.lock() = later;
        }
        copy
    }

    fn new(given: States, base: &States) -> Self {
        Self { own: Arc::new(given.over(base)), given, ..Self::default() }
    }
}
