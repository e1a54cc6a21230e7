//! How the test kit finds apps, and gets between a listener and its handler.

use std::sync::Arc;
use std::time::Instant;

use super::handle::Shared;
use super::{AppHandle, KafkaApp};
use crate::config::ListenerSettings;
use crate::config::observer::Census;
use crate::handler::HandlerInterceptor;
use crate::listener::Listener;

type MakeInterceptor = dyn Fn(&[Listener], &[ListenerSettings]) -> Arc<dyn HandlerInterceptor> + Send + Sync;

/// While one is in a census, it makes the outermost interceptor of each app that starts.
pub(crate) struct FaultInterceptor(pub(crate) Box<MakeInterceptor>);

/// Exists until an app's `start` is over.
pub(super) struct Starting(Arc<Census>);

impl KafkaApp {
    /// `None` unless the cluster is a test's.
    pub(super) fn join_the_census(&mut self, settings: &[ListenerSettings]) -> Option<Arc<Starting>> {
        let census = Census::of(self.config.get("bootstrap.servers"))?;
        for fault_interceptor in census.all::<FaultInterceptor>() {
            self.interceptors.insert(0, (fault_interceptor.0)(&self.listeners, settings));
        }
        let starting = Arc::new(Starting(census));
        starting.0.add(&starting);
        Some(starting)
    }
}

impl Starting {
    pub(super) fn enrol(&self, app: &AppHandle) {
        self.0.add(&app.0);
    }
}

impl Census {
    /// Ask this before [`apps`](Self::apps), or one that has just started could slip between the two.
    pub(crate) fn has_starting_app(&self) -> bool {
        !self.all::<Starting>().is_empty()
    }

    pub(crate) fn apps(&self) -> Vec<AppHandle> {
        self.all::<Shared>().into_iter().map(AppHandle).collect()
    }

    /// Stops every app as dropping it would.
    pub(crate) fn stop_apps(&self) {
        self.apps().iter().for_each(|app| app.begin_shutdown(Instant::now()));
    }
}
