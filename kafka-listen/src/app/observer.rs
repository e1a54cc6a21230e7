//! The part of the test kit's observer that knows apps.

use std::sync::{Arc, OnceLock};

use super::handle::{AppHandle, AppShared};
use crate::config::ListenerSettings;
use crate::config::observer::{GuardCount, Observer, ObservesApps, WeakList};
use crate::handler::HandlerInterceptor;
use crate::listener::Listener;

type MakeInterceptor = dyn Fn(&[Listener], &[ListenerSettings]) -> Arc<dyn HandlerInterceptor> + Send + Sync;

#[derive(Default)]
pub(crate) struct ObservedApps {
    /// Read it before [`all`](Self::all), or an app that has just started could be missing from both.
    pub(crate) starting: GuardCount,
    pub(super) started: WeakList<AppShared>,
    /// Makes the outermost interceptor of each app that starts.
    pub(crate) make_interceptor: OnceLock<Box<MakeInterceptor>>,
}

impl ObservesApps for Observer {
    type Apps = ObservedApps;
}

impl ObservedApps {
    pub(crate) fn all(&self) -> Vec<AppHandle> {
        self.started.all().into_iter().map(AppHandle).collect()
    }
}
