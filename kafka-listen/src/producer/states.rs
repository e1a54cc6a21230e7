//! The state that a template's encoders can read: its own, over that of the app that has adopted it.

use std::sync::{Arc, OnceLock, Weak};

use crate::codec::States;

type SetState = dyn Fn(&mut States) + Send + Sync;

/// The values from calls of `with_state`, which take precedence over an app's.
#[derive(Clone, Default)]
pub(crate) struct GivenStates(Vec<Arc<SetState>>);

impl GivenStates {
    pub(crate) fn and<T: Clone + Send + Sync + 'static>(&self, state: T) -> Self {
        let set: Arc<SetState> = Arc::new(move |states| states.set(state.clone()));
        Self([&self.0[..], &[set]].concat())
    }

    pub(crate) fn over(&self, base: &States) -> States {
        let mut states = base.clone();
        self.0.iter().for_each(|set| set(&mut states));
        states
    }
}

/// Shared by a template and its clones.
#[derive(Default)]
pub(super) struct TemplateStates {
    given: GivenStates,
    pub(super) own: Arc<States>,
    /// The states of the app's copy of the template. They often hold the template, so a strong reference would leak.
    adopted: OnceLock<Weak<States>>,
}

impl TemplateStates {
    /// What replaces `own` while an app has the template.
    #[inline]
    pub(super) fn adopted(&self) -> Option<Arc<States>> {
        self.adopted.get()?.upgrade()
    }

    pub(super) fn and<T: Clone + Send + Sync + 'static>(&self, state: T) -> Self {
        Self::new(self.given.and(state), self.adopted().as_ref().unwrap_or(&self.own))
    }

    /// Returns the states for the app's copy, and shares them with the clones that exist already.
    pub(super) fn adopt(&self, app: &States) -> Self {
        let copy = Self::new(self.given.clone(), app);
        self.adopted.get_or_init(|| Arc::downgrade(&copy.own));
        copy
    }

    fn new(given: GivenStates, base: &States) -> Self {
        Self { own: Arc::new(given.over(base)), given, adopted: OnceLock::new() }
    }
}
