//! Hides a handler's type from the container, without boxing the future of each call.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::{Call, Failure, HandlerOutput, Needs};

pub(crate) trait ErasedHandler: Send + Sync {
    fn needs(&self) -> &Needs;

    fn slot(&self) -> Box<dyn Slot + Send>;
}

/// A place for the future of one call at a time. It is allocated once, and a worker keeps it.
pub(crate) trait Slot {
    /// Runs none of the user's code, so it cannot panic.
    fn start(&mut self, call: Call);

    /// By the time that this is ready, the slot has let go of the call.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>>;

    fn cancel(&mut self);
}

pub(crate) fn erase<F, Running, Output>(needs: Needs, function: F) -> Arc<dyn ErasedHandler>
where
    F: Fn(Call) -> Running + Send + Sync + 'static,
    Running: Future<Output = Result<Output, Failure>> + Send + 'static,
    Output: HandlerOutput,
{
    Arc::new(Typed { needs, function: Arc::new(function) })
}

struct Typed<F> {
    needs: Needs,
    function: Arc<F>,
}

impl<F, Running, Output> ErasedHandler for Typed<F>
where
    F: Fn(Call) -> Running + Send + Sync + 'static,
    Running: Future<Output = Result<Output, Failure>> + Send + 'static,
    Output: HandlerOutput,
{
    fn needs(&self) -> &Needs {
        &self.needs
    }

    fn slot(&self) -> Box<dyn Slot + Send> {
        Box::new(TypedSlot { function: Arc::clone(&self.function), starting: None, running: Box::pin(None) })
    }
}

struct TypedSlot<F, Running> {
    function: Arc<F>,
    starting: Option<Call>,
    running: Pin<Box<Option<Running>>>,
}

impl<F, Running, Output> Slot for TypedSlot<F, Running>
where
    F: Fn(Call) -> Running,
    Running: Future<Output = Result<Output, Failure>>,
    Output: HandlerOutput,
{
    fn start(&mut self, call: Call) {
        self.starting = Some(call);
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        if let Some(call) = self.starting.take() {
            self.running.set(Some((self.function)(call)));
        }
        let running = self.running.as_mut().as_pin_mut().expect("a slot is polled only while it has a call");
        let result = ready!(running.poll(cx));
        self.running.set(None);
        Poll::Ready(result.and_then(Output::into_result))
    }

    fn cancel(&mut self) {
        self.starting = None;
        self.running.set(None);
    }
}
