//! The values that an app shares with its handlers and codecs, one of each type.

use std::any::{Any, TypeId, type_name};
use std::fmt;
use std::sync::Arc;

/// Names a type of state that an argument or a decoder cannot do without, so that `start()` can check for it.
#[derive(Clone, Copy)]
pub struct StateType {
    id: TypeId,
    name: &'static str,
}

impl StateType {
    /// The state of type `T`.
    pub fn of<T: 'static>() -> Self {
        Self { id: TypeId::of::<T>(), name: type_name::<T>() }
    }

    pub(crate) fn name(self) -> &'static str {
        self.name
    }

    pub(crate) fn missing(self) -> String {
        format!("the app has no state of type `{}`; give it with `KafkaApp::state`", self.name)
    }
}

impl fmt::Debug for StateType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// An app has a handful of states, for which a scan beats a hash.
#[derive(Debug, Clone, Default)]
pub(crate) struct States(Vec<(StateType, Arc<dyn Any + Send + Sync>)>);

impl States {
    /// Replaces any earlier state of this type, and returns whether there was none.
    pub(crate) fn set<T: Send + Sync + 'static>(&mut self, state: T) -> bool {
        let count = self.0.len();
        self.0.retain(|(held, _)| held.id != TypeId::of::<T>());
        self.0.push((StateType::of::<T>(), Arc::new(state)));
        self.0.len() > count
    }

    pub(crate) fn and<T: Send + Sync + 'static>(&self, state: T) -> Self {
        let mut states = self.clone();
        states.set(state);
        states
    }

    /// These states, and those of `base` whose types are not among them.
    pub(crate) fn over(&self, base: &Self) -> Self {
        let others = base.0.iter().filter(|(held, _)| !self.contains(*held));
        Self(self.0.iter().chain(others).cloned().collect())
    }

    #[inline]
    pub(crate) fn get<T: 'static>(&self) -> Option<&T> {
        self.0.iter().find(|(held, _)| held.id == TypeId::of::<T>())?.1.downcast_ref()
    }

    pub(crate) fn contains(&self, wanted: StateType) -> bool {
        self.0.iter().any(|(held, _)| held.id == wanted.id)
    }
}

/// The states that a codec's context borrows. Its size is fixed, because a `DecodeContext` is `Copy`.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct BorrowedStates<'a> {
    pub(super) app: Option<&'a States>,
    /// From `with_state`, newest first.
    given: [Option<&'a (dyn Any + Send + Sync)>; 4],
}

impl<'a> BorrowedStates<'a> {
    pub(super) fn push(&mut self, state: &'a (dyn Any + Send + Sync)) {
        self.given.rotate_right(1);
        assert!(self.given[0].replace(state).is_none(), "a context takes at most four states");
    }

    pub(super) fn get<T: 'static>(&self) -> Result<&'a T, String> {
        let given = self.given.iter().flatten().find_map(|&state| state.downcast_ref());
        given.or_else(|| self.app?.get()).ok_or_else(|| StateType::of::<T>().missing())
    }
}
