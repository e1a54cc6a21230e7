//! Hides a handler's type from the workers, without boxing the future of each call.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::call::Call;
use super::failure::Failure;
use super::function::HandlerOutput;
use super::needs::Needs;
use super::panic::catch;

#[derive(Clone)]
pub(crate) struct ErasedHandler {
    needs: Needs,
    new_slot: Arc<dyn Fn() -> Box<dyn Slot> + Send + Sync>,
}

impl ErasedHandler {
    pub(crate) fn new<F, Running, Output>(needs: Needs, function: F) -> Self
    where
        F: Fn(Call) -> Running + Send + Sync + 'static,
        Running: Future<Output = Result<Output, Failure>> + Send + 'static,
        Output: HandlerOutput,
    {
        let function = Arc::new(function);
        let new_slot = move || -> Box<dyn Slot> {
            Box::new(TypedSlot { function: Arc::clone(&function), starting: None, running: Box::pin(None) })
        };
        Self { needs, new_slot: Arc::new(new_slot) }
    }

    pub(crate) fn needs(&self) -> &Needs {
        &self.needs
    }

    pub(crate) fn slot(&self) -> Box<dyn Slot> {
        (self.new_slot)()
    }

    /// Makes one whole call, in a slot of its own.
    pub(crate) async fn call(&self, call: &Call) -> Result<(), Failure> {
        let mut slot = self.slot();
        slot.start(call.clone());
        call.complete(poll_fn(|cx| slot.poll(cx))).await
    }
}

/// Holds the future of one call at a time. A worker allocates one slot and reuses it. No method lets a panic escape.
pub(crate) trait Slot: Send {
    fn start(&mut self, call: Call);

    /// When this returns `Ready`, the slot has dropped the call.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>>;

    /// Drops the handler's future.
    fn cancel(&mut self);
}

struct TypedSlot<F, Running> {
    function: Arc<F>,
    starting: Option<Call>,
    running: Pin<Box<Option<Running>>>,
}

impl<F, Running, Output> Slot for TypedSlot<F, Running>
where
    F: Fn(Call) -> Running + Send + Sync,
    Running: Future<Output = Result<Output, Failure>> + Send,
    Output: HandlerOutput,
{
    fn start(&mut self, call: Call) {
        self.starting = Some(call);
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        let polled = catch(|| {
            if let Some(call) = self.starting.take() {
                self.running.set(Some((self.function)(call)));
            }
            let running =
                self.running.as_mut().as_pin_mut().expect("a slot is polled only while it has a call");
            let result = ready!(running.poll(cx));
            self.running.set(None);
            Poll::Ready(result.and_then(Output::into_result))
        });
        polled.unwrap_or_else(|panic| {
            self.cancel();
            Poll::Ready(Err(panic))
        })
    }

    fn cancel(&mut self) {
        self.starting = None;
        // The call has already failed, so a panic in one of the user's destructors changes nothing.
        let _ = catch(|| self.running.set(None));
    }
}
