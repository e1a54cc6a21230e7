//! A handler, with the options and hooks that say how it is to be run.

mod builder;
#[cfg(test)]
mod tests;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

pub use self::builder::{ListenerBuilder, Publishing};
use crate::codec::States;
use crate::config::{KafkaConfig, ListenerOptions, ListenerSettings};
use crate::error::Error;
use crate::handler::{self, Call, ErasedHandler, Failure, HandlerInterceptor, Recoverer};
use crate::record::{RawRecord, TopicPartition};

pub(crate) const TRANSACTIONAL_AND_MANUAL: &str =
    "a `transactional` listener settles each record in its transaction; remove the `Acknowledgment` argument";

pub(crate) const ANSWERS_A_BATCH: &str = "each request names its own reply topic, so a `Batch` cannot be answered; take one record, or give `send_to` a topic";

type RecordFilter = Arc<dyn Fn(RawRecord<'_>) -> bool + Send + Sync>;

pub(crate) type PartitionHook =
    Arc<dyn Fn(Vec<TopicPartition>) -> Pin<Box<dyn Future<Output = ()> + Send>> + Send + Sync>;

/// A handler and its options, ready to be given to a [`KafkaApp`](crate::KafkaApp).
///
/// [`listener!`](crate::listener!) makes one from an annotated function, and [`Listener::builder`] from any other.
/// Its methods add what an attribute cannot hold:
///
/// ```
/// # use kafka_listen::prelude::*;
/// #[kafka_listener(topic = "orders", group = "kitchen")]
/// async fn on_order(order: String) {}
///
/// let listener = listener!(on_order)
///     .filter(|record| !record.headers().contains("dry-run"))
///     .on_revoked(|partitions| async move { println!("giving up {partitions:?}") });
/// ```
#[derive(Clone)]
#[must_use = "a listener does nothing until it is given to a `KafkaApp`"]
pub struct Listener {
    id: String,
    options: ListenerOptions,
    handler: ErasedHandler,
    /// The handler returns what is to be sent: to `send_to`, or without that to the requester.
    publishes: bool,
    interceptors: Vec<Arc<dyn HandlerInterceptor>>,
    pub(crate) filter: Option<RecordFilter>,
    pub(crate) recoverer: Option<Arc<dyn Recoverer>>,
    pub(crate) on_assigned: Vec<PartitionHook>,
    pub(crate) on_revoked: Vec<PartitionHook>,
}

impl Listener {
    /// Starts a listener that is put together at run time. `id` names it in configuration, logs and health.
    pub fn builder(id: impl Into<String>) -> ListenerBuilder {
        ListenerBuilder::new(id.into())
    }

    /// The name of the listener in configuration, logs and health.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Gives it another id, so that one function can be registered twice and configured apart.
    pub fn with_id(self, id: impl Into<String>) -> Self {
        Self { id: id.into(), ..self }
    }

    /// Hands the handler only the records for which `keep` is true. The others are settled without being decoded.
    ///
    /// A record must pass every filter that is added. A filter should be quick, and must not block.
    pub fn filter(mut self, keep: impl Fn(RawRecord<'_>) -> bool + Send + Sync + 'static) -> Self {
        self.filter = Some(match self.filter {
            Some(earlier) => Arc::new(move |record| earlier(record) && keep(record)),
            None => Arc::new(keep),
        });
        self
    }

    /// Runs `interceptor` around the handler, inside those of the app. The first added is outermost.
    pub fn interceptor(mut self, interceptor: impl HandlerInterceptor) -> Self {
        self.interceptors.push(Arc::new(interceptor));
        self
    }

    /// Gives `recoverer` each record that has had its last attempt, in place of `on_failure`.
    pub fn recoverer(self, recoverer: impl Recoverer) -> Self {
        Self { recoverer: Some(Arc::new(recoverer)), ..self }
    }

    /// Runs `hook` when the listener gains partitions, before their first records are handled.
    /// Hooks run in the order in which they were added.
    pub fn on_assigned<F>(mut self, hook: impl Fn(Vec<TopicPartition>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.on_assigned.push(Arc::new(move |partitions| Box::pin(hook(partitions))));
        self
    }

    /// Runs `hook` when the listener is about to give up partitions, in a rebalance or when it stops.
    ///
    /// Dispatch has stopped by then, and the last commit is still to come: acknowledge here what you have held back.
    /// Hooks run in the order in which they were added.
    pub fn on_revoked<F>(mut self, hook: impl Fn(Vec<TopicPartition>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.on_revoked.push(Arc::new(move |partitions| Box::pin(hook(partitions))));
        self
    }

    /// For a unit test: makes one attempt at a call from [`Call::new`], with no broker. It runs the listener's
    /// interceptors, the handler and any [work after it](Call::after_handler). No filter or option but `send_to` applies.
    ///
    /// # Panics
    /// If the listener has a `send_to` topic, and `call` has been cloned.
    pub async fn call(&self, mut call: Call) -> Result<(), Failure> {
        if let Some(topic) = &self.options.send_to {
            call = call.with_send_to(topic.clone());
        }
        self.intercepted_handler(&[]).call(&call).await
    }

    /// Merges the options with the configuration, and checks that the app can give the handler what it takes.
    pub(crate) fn resolve(&self, config: &KafkaConfig, states: &States) -> Result<ListenerSettings, Error> {
        let invalid =
            |reason: &str| Error::InvalidListener { listener: self.id.clone(), reason: reason.to_owned() };
        let needs = self.handler.needs();
        if self.id.trim().is_empty() {
            return Err(invalid("its id is empty"));
        }
        if let Some(conflict) = needs.conflict {
            return Err(invalid(conflict));
        }
        if !needs.batch && (self.options.batch_max.is_some() || self.options.batch_wait.is_some()) {
            return Err(invalid("it has batch options, but its handler takes no `Batch`"));
        }
        if let Some(state) = needs.states.iter().find(|state| !states.contains(**state)) {
            return Err(Error::MissingState { listener: self.id.clone(), state: state.name() });
        }
        let settings = config.listener_settings(&self.id, &self.options, !needs.blocking)?;
        if settings.transactional && needs.manual {
            return Err(invalid(TRANSACTIONAL_AND_MANUAL));
        }
        match (self.publishes, &settings.send_to) {
            (true, None) if needs.batch => Err(invalid(ANSWERS_A_BATCH)),
            (false, Some(_)) => {
                Err(invalid("`send_to` is configured, but its handler returns nothing to send"))
            }
            _ => Ok(settings),
        }
    }

    /// The handler inside the listener's own interceptors, and those inside the app's.
    pub(crate) fn intercepted_handler(&self, app_wide: &[Arc<dyn HandlerInterceptor>]) -> ErasedHandler {
        handler::intercept(&self.id, self.handler.clone(), [app_wide, &self.interceptors].concat())
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener")
            .field("id", &self.id)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
