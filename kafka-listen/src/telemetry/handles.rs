//! Keeps the handles of each topic's metrics, since looking them up takes longer than a quick handler call.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::RwLock;

/// How long a handle is used. A recorder may expire a series that is idle, and then ignores its old handles.
pub(super) const LIFETIME: Duration = Duration::from_secs(1);

pub(super) struct Handles<T>(RwLock<Kept<T>>);

struct Kept<T> {
    by_topic: BTreeMap<Box<str>, Arc<T>>,
    /// Then they all go, and with them those of topics that are no longer in use.
    until: Option<Instant>,
}

impl<T> Handles<T> {
    pub(super) const fn new() -> Self {
        Self(RwLock::new(Kept { by_topic: BTreeMap::new(), until: None }))
    }

    #[inline]
    pub(super) fn of(&self, topic: &str, now: Instant, look_up: impl FnOnce() -> T) -> Arc<T> {
        let kept = self.0.read();
        if let Some(handles) = kept.by_topic.get(topic).filter(|_| Some(now) < kept.until) {
            return Arc::clone(handles);
        }
        drop(kept);
        let handles = Arc::new(look_up());
        let mut kept = self.0.write();
        if Some(now) >= kept.until {
            *kept = Kept { by_topic: BTreeMap::new(), until: Some(now + LIFETIME) };
        }
        kept.by_topic.insert(topic.into(), Arc::clone(&handles));
        handles
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn handles_are_kept_for_each_topic_and_only_for_their_lifetime() {
        let (handles, start) = (Handles::new(), Instant::now());
        let soon = start + LIFETIME / 2;
        assert_eq!([*handles.of("a", start, || 1), *handles.of("b", soon, || 2)], [1, 2]);
        assert_eq!([*handles.of("a", soon, || 3), *handles.of("b", soon, || 4)], [1, 2]);

        assert_eq!(*handles.of("a", start + LIFETIME, || 5), 5);
        assert_eq!(handles.0.read().by_topic.len(), 1);
    }
}
