//! Everything that `#[kafka_listener]` can say, at run time. The attribute expands to calls of this.

use std::marker::PhantomData;
use std::time::Duration;

use kafka_listen_macros::with_listener_options;

use super::Listener;
use crate::config::{ListenerOptions, OnFailure, Ordering, StartFrom, TopicSelection};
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

/// Declares a method for each row of the table of options that has an example.
macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $type:ident $(<$item:ident>)? $(= $default:expr)?, $kind:ident $(, $example:literal)?;)*) => {
        $(setters!(@row [$(#[$doc])*] $name [$($example)?] $type $($item)?);)*
    };
    (@row $docs:tt $name:ident [] $($type:ident)+) => {};
    (@row $docs:tt $name:ident $example:tt Vec $item:ident) => {
        setters!(@method $docs $name: impl IntoIterator<Item = $item> = $name.into_iter().collect());
    };
    (@row $docs:tt $name:ident $example:tt String) => { setters!(@method $docs $name: impl Into<String> = $name.into()); };
    (@row $docs:tt $name:ident $example:tt TopicName) => { setters!(@method $docs $name: impl Into<String> = $name.into().into()); };
    (@row $docs:tt $name:ident $example:tt $type:ident) => { setters!(@method $docs $name: $type = $name); };
    (@method [$($docs:tt)*] $name:ident: $type:ty = $value:expr) => {
        $($docs)*
        pub fn $name(mut self, $name: $type) -> Self {
            self.options.$name = Some($value);
            self
        }
    };
}

impl<Returns> ListenerBuilder<Returns> {
    /// Reads this topic, beside any that were named before, and in place of a pattern.
    pub fn topic(self, topic: impl AsRef<str>) -> Self {
        self.topics([topic])
    }

    /// Reads these topics, beside any that were named before, and in place of a pattern.
    pub fn topics(mut self, topics: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let mut names = match self.options.topics {
            Some(TopicSelection::Named(earlier)) => earlier,
            _ => Vec::new(),
        };
        names.extend(topics.into_iter().map(|topic| topic.as_ref().to_owned()));
        self.options.topics = Some(TopicSelection::Named(names));
        self
    }

    /// Reads every topic, now or later, whose whole name matches this regular expression, in place of named topics.
    pub fn pattern(mut self, pattern: impl Into<String>) -> Self {
        self.options.topics = Some(TopicSelection::Pattern(pattern.into()));
        self
    }

    with_listener_options!(setters);

    /// Sets a librdkafka property for this listener's consumers alone.
    pub fn property(mut self, property: &str, value: impl ToString) -> Self {
        self.options.set_property(property, &value.to_string());
        self
    }
}

impl ListenerBuilder {
    pub(super) fn new(id: String) -> Self {
        Self { id, options: ListenerOptions::default(), returns: PhantomData }
    }

    /// Sends what the handler returns to this topic: see [`Publish`]. The input is settled once that is confirmed.
    pub fn send_to(mut self, topic: impl Into<String>) -> ListenerBuilder<Publishing> {
        self.options.send_to = Some(topic.into().into());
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
        Listener {
            id: self.id,
            options: self.options,
            handler: ErasedHandler::new(needs, handler),
            publishes: false,
            interceptors: Vec::new(),
            filter: None,
            recoverer: None,
            on_assigned: Vec::new(),
            on_revoked: Vec::new(),
        }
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
        let builder = ListenerBuilder::<()> { id: self.id, options: self.options, returns: PhantomData };
        let listener = builder.call_handler(needs, move |call| {
            let running = handler(call.clone());
            async move {
                let outbox = Outbox::open(&call, is_batch, is_manual)?;
                // A handler that fails returns no output, so the records before one that it names are not done.
                running.await?.publish(&outbox).map_err(Failure::with_nothing_done)
            }
        });
        Listener { publishes: true, ..listener }
    }
}
