//! What the test kit knows of the clients that use its cluster. A configuration carries the observer to each of them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::record::TopicName;

thread_local! {
    /// The observer of the test that this thread works for.
    static OF_THIS_THREAD: RefCell<Weak<Observer>> = const { RefCell::new(Weak::new()) };
}

#[derive(Default)]
pub(crate) struct Observer {
    pub(crate) clients: GuardCount,
    pub(crate) poll_threads: GuardCount,
    pub(crate) producers: WeakList<dyn ObservedProducer>,
    pub(crate) apps: <Self as ObservesApps>::Apps,
    /// Whether the test may know the cluster's address, and so may make a configuration without the kit's help.
    has_shown_address: AtomicBool,
}

/// `app` implements this to supply the type of [`Observer::apps`]. It is made of types from the layers above this one.
pub(crate) trait ObservesApps {
    type Apps: Default;
}

pub(crate) trait ObservedProducer: Send + Sync {
    /// How many sends no broker has confirmed, by topic. `None` once they have all ended and their callbacks have run.
    fn unconfirmed(&self) -> Option<BTreeMap<TopicName, u64>>;

    /// Fails what has not been sent, and ends the producer.
    fn close_now(&self);
}

impl Observer {
    /// The observer for a configuration that is made on this thread, perhaps from the address of a test's cluster.
    pub(super) fn of_this_thread() -> Option<Arc<Self>> {
        OF_THIS_THREAD.with_borrow(Weak::upgrade).filter(|observer| observer.has_shown_address.load(SeqCst))
    }

    pub(crate) fn attach_to_this_thread(self: &Arc<Self>) {
        OF_THIS_THREAD.set(Arc::downgrade(self));
    }

    pub(crate) fn note_address_shown(self: &Arc<Self>) {
        self.attach_to_this_thread();
        self.has_shown_address.store(true, SeqCst);
    }
}

/// Counts the guards that it has given out and that still exist.
#[derive(Default)]
pub(crate) struct GuardCount(Arc<()>);

/// `None` if there is no observer.
pub(crate) type ClientGuard = Option<Arc<()>>;

impl GuardCount {
    pub(crate) fn guard(&self) -> Arc<()> {
        Arc::clone(&self.0)
    }

    pub(crate) fn get(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

pub(crate) struct WeakList<T: ?Sized>(Mutex<Vec<Weak<T>>>);

impl<T: ?Sized> WeakList<T> {
    pub(crate) fn add(&self, entry: Weak<T>) {
        let mut entries = self.0.lock();
        entries.retain(|entry| entry.strong_count() > 0);
        entries.push(entry);
    }

    /// The entries that still exist, oldest first.
    pub(crate) fn all(&self) -> Vec<Arc<T>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }
}

impl<T: ?Sized> Default for WeakList<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}
