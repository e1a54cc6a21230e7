//! Everything that `#[kafka_listener]` can say, at run time. The attribute expands to calls of this.

use std::marker::PhantomData;
use std::time::Duration;

use super::Listener;
use crate::config::{ListenerOptions, OnFailure, Ordering, StartFrom, Topics};
use crate::handler::{
    BlockingHandler, Call, ErasedHandler, Failure, Handler, HandlerOutput, Needs, Outbox, Publish,
};

/// The options of a listener. Giving it the handler ends it.
///
/// An option that is not set comes from the app's configuration, or else has the default given here. Configuration
/// for the listener's id overrides what is set here. Names may hold `${NAME}` and `${NAME:default}`.
/// Mistakes are reported by [`KafkaApp::start`](crate::KafkaApp::start).
///
/// ```
/// # use kafka_listen::prelude::*;
/// let listeners = ["eu", "us"].map(|region| {
///     Listener::builder(format!("orders-{region}"))
///         .topic(format!("orders.{region}"))
///         .group("kitchen")
///         .ordering(Ordering::Key)
///         .handler(move |order: String| async move { println!("{region}: {order}") })
/// });
/// ```
#[derive(Debug, Clone)]
#[must_use = "end the builder with `handler` or `blocking_handler`"]
pub struct ListenerBuilder<Returns = ()> {
    id: String,
    options: ListenerOptions,
    returns: PhantomData<Returns>,
}

/// Marks a [`ListenerBuilder`] whose handler returns what is to be sent.
#[derive(Debug, Clone, Copy)]
pub enum Publishing {}

/// Methods that set the option of the same name to their argument.
macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $type) -> Self {
            self.options.$name = Some($name.into());
            self
        }
    )*};
}

impl<Returns> ListenerBuilder<Returns> {
    /// Reads this topic, beside any that were named before, and in place of a pattern.
    pub fn topic(self, topic: impl AsRef<str>) -> Self {
        self.topics([topic])
    }

    /// Reads these topics, beside any that were named before, and in place of a pattern.
    pub fn topics(mut self, topics: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let mut names = match self.options.topics {
            Some(Topics::Named(earlier)) => earlier,
            _ => Vec::new(),
        };
        names.extend(topics.into_iter().map(|topic| topic.as_ref().to_owned()));
        self.options.topics = Some(Topics::Named(names));
        self
    }

    /// Reads every topic, now or later, whose whole name matches this regular expression, in place of named topics.
    pub fn pattern(mut self, pattern: impl Into<String>) -> Self {
        self.options.topics = Some(Topics::Pattern(pattern.into()));
        self
    }

    /// Reads just these partitions of each topic, without joining the group. Offsets are still committed under its name.
    pub fn partitions(mut self, partitions: impl IntoIterator<Item = i32>) -> Self {
        self.options.partitions = Some(partitions.into_iter().collect());
        self
    }

    /// After the attempts in place, sends a record through one retry topic for each delay. That gives up its order.
    pub fn retry_topics(mut self, delays: impl IntoIterator<Item = Duration>) -> Self {
        self.options.retry_topics = Some(delays.into_iter().collect());
        self
    }

    setters! {
        /// The consumer group. Without it, `group.id` must be in the configuration.
        group: impl Into<String>,
        /// Whether the listener starts with the app, as it does by default, or waits for `AppHandle::start`.
        auto_start: bool,
        /// Where a group with no commits at all starts. By default, at the earliest record.
        from: StartFrom,
        /// What is handled one at a time. By default, each partition.
        ordering: Ordering,
        /// The most handler calls at once. By default one per partition, or 256 under the other orderings.
        concurrency: usize,
        /// How many members of the group this process runs. By default 1.
        consumers: usize,
        /// Cancels an async handler that runs for longer, as a failed attempt. By default there is no limit.
        timeout: Duration,
        /// How often a record is tried in place, the first time included. By default 5.
        attempts: u32,
        /// The wait before the second attempt. It doubles for each later one, with jitter. By default 200 ms.
        backoff: Duration,
        /// The longest wait between attempts. By default 30 s.
        max_backoff: Duration,
        /// What becomes of a record after its last attempt. By default it is dead-lettered.
        on_failure: OnFailure,
        /// The dead-letter topic. By default `<topic>-dlt`.
        dead_letter: impl Into<String>,
        /// The most records in a [`Batch`](crate::Batch). By default 500.
        batch_max: usize,
        /// How long a batch that is not full waits for more records. By default it does not wait.
        batch_wait: Duration,
        /// Commits the handler's sends, dead letters and offsets in transactions, so that a `read_committed` reader
        /// sees each output once. It needs partition order and automatic acknowledgement. By default off.
        transactional: bool,
    }

    /// Sets a librdkafka property for this listener's consumers alone.
    pub fn property(mut self, property: &str, value: impl ToString) -> Self {
        self.options.set_property(property, &value.to_string());
        self
    }

    fn finish<F, Running, Output>(self, needs: Needs, publishes: bool, handler: F) -> Listener
    where
        F: Fn(Call) -> Running + Send + Sync + 'static,
        Running: Future<Output = Result<Output, Failure>> + Send + 'static,
        Output: HandlerOutput,
    {
        Listener {
            id: self.id,
            options: self.options,
            handler: ErasedHandler::new(needs, handler),
            publishes,
            interceptors: Vec::new(),
            filter: None,
            recoverer: None,
            on_assigned: None,
            on_revoked: None,
        }
    }
}

impl ListenerBuilder {
    pub(super) fn new(id: String) -> Self {
        Self { id, options: ListenerOptions::default(), returns: PhantomData }
    }

    /// Sends what the handler returns to this topic: see [`Publish`]. The input is settled once that is confirmed.
    pub fn send_to(mut self, topic: impl Into<String>) -> ListenerBuilder<Publishing> {
        self.options.send_to = Some(topic.into());
        self.replies()
    }

    /// Sends what the handler returns to the topic that each request names, as a bare `send_to` in the attribute does.
    pub fn replies(self) -> ListenerBuilder<Publishing> {
        ListenerBuilder { id: self.id, options: self.options, returns: PhantomData }
    }

    /// Ends the builder with an async function or closure. It runs on the app's tokio runtime.
    ///
    /// In place of `#[header]`, take a [`Call`] and ask it for [`header`](Call::header).
    pub fn handler<H, Arguments: 'static>(self, handler: H) -> Listener
    where
        H: Handler<Arguments, Output: HandlerOutput>,
    {
        self.call_handler(H::needs(), move |call| handler.clone().handle(call))
    }

    /// Ends the builder with a plain function or closure. It runs on the framework's own threads, and may block.
    pub fn blocking_handler<H, Arguments: 'static>(self, handler: H) -> Listener
    where
        H: BlockingHandler<Arguments, Output: HandlerOutput>,
    {
        self.call_handler(H::needs(), move |call| handler.clone().handle(call))
    }

    /// The attribute expands to this. The handler makes its own arguments from the call, and lists them in `needs`.
    #[doc(hidden)]
    pub fn call_handler<F, Running, Output>(self, needs: Needs, handler: F) -> Listener
    where
        F: Fn(Call) -> Running + Send + Sync + 'static,
        Running: Future<Output = Result<Output, Failure>> + Send + 'static,
        Output: HandlerOutput,
    {
        self.finish(needs, false, handler)
    }
}

impl ListenerBuilder<Publishing> {
    /// Ends the builder with an async function or closure that returns what is to be sent.
    pub fn handler<H, Arguments: 'static>(self, handler: H) -> Listener
    where
        H: Handler<Arguments, Output: Publish>,
    {
        self.call_handler(H::needs(), move |call| handler.clone().handle(call))
    }

    /// Ends the builder with a plain function or closure that returns what is to be sent.
    pub fn blocking_handler<H, Arguments: 'static>(self, handler: H) -> Listener
    where
        H: BlockingHandler<Arguments, Output: Publish>,
    {
        self.call_handler(H::needs(), move |call| handler.clone().handle(call))
    }

    #[doc(hidden)]
    pub fn call_handler<F, Running, Output>(self, needs: Needs, handler: F) -> Listener
    where
        F: Fn(Call) -> Running + Send + Sync + 'static,
        Running: Future<Output = Result<Output, Failure>> + Send + 'static,
        Output: Publish,
    {
        let (is_batch, is_manual) = (needs.batch, needs.manual);
        self.finish(needs, true, move |call| {
            let running = handler(call.clone());
            async move {
                let outbox = Outbox::open(&call, is_batch, is_manual)?;
                // A handler that fails returns no output, so the records before one that it names are not done.
                running.await?.publish(&outbox).map_err(Failure::with_nothing_done)
            }
        })
    }
}
