//! Code that runs around a handler.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;

use super::call::Call;
use super::erased::ErasedHandler;
use super::failure::Failure;

/// Runs around each call of a handler: to time it, to trace it, or to change how it ends.
///
/// What it returns is the result of the attempt. If it returns `Ok` without running the handler,
/// the records are settled, in manual mode too.
///
/// ```
/// use kafka_listen::{Call, Failure, HandlerInterceptor, Next, async_trait};
///
/// struct Timing;
///
/// #[async_trait]
/// impl HandlerInterceptor for Timing {
///     async fn intercept(&self, call: &Call, next: Next<'_>) -> Result<(), Failure> {
///         let started = std::time::Instant::now();
///         let result = next.run().await;
///         println!("{} took {:?} at offset {}", next.listener(), started.elapsed(), call.record().offset());
///         result
///     }
/// }
/// ```
#[async_trait]
pub trait HandlerInterceptor: Send + Sync + 'static {
    /// Called once for each attempt, before the arguments are decoded.
    async fn intercept(&self, call: &Call, next: Next<'_>) -> Result<(), Failure>;
}

/// The interceptors inside this one, and then the handler.
#[derive(Clone, Copy)]
pub struct Next<'a> {
    chain: &'a Chain,
    /// How many interceptors have been entered.
    depth: usize,
    call: &'a Call,
}

struct Chain {
    listener: String,
    interceptors: Vec<Arc<dyn HandlerInterceptor>>,
    handler: ErasedHandler,
}

impl<'a> Next<'a> {
    /// The id of the listener.
    pub fn listener(self) -> &'a str {
        &self.chain.listener
    }

    /// Runs them, and may be called again. A panic of the handler comes back as a failure.
    pub async fn run(self) -> Result<(), Failure> {
        if let Some(interceptor) = self.chain.interceptors.get(self.depth) {
            return interceptor.intercept(self.call, Self { depth: self.depth + 1, ..self }).await;
        }
        self.chain.handler.call(self.call).await
    }
}

impl fmt::Debug for Next<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next")
            .field("listener", &self.listener())
            .field("call", self.call)
            .finish_non_exhaustive()
    }
}

/// `handler` inside `interceptors`, of which the first is outermost. With none it is `handler` itself.
pub(crate) fn intercept(
    listener: &str,
    handler: ErasedHandler,
    interceptors: Vec<Arc<dyn HandlerInterceptor>>,
) -> ErasedHandler {
    if interceptors.is_empty() {
        return handler;
    }
    let needs = handler.needs().clone();
    let chain = Arc::new(Chain { listener: listener.to_owned(), interceptors, handler });
    ErasedHandler::new(needs, move |call| {
        let chain = Arc::clone(&chain);
        async move { Next { chain: &chain, depth: 0, call: &call }.run().await }
    })
}
