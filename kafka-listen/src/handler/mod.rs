//! What a handler may take and return, and how a worker calls one.

mod after_handler;
mod argument;
mod batch;
mod call;
mod erased;
mod failure;
mod fake;
mod function;
mod interceptor;
mod marks;
mod needs;
mod output;
pub(crate) mod panic;
mod recoverer;
#[cfg(test)]
mod tests;

pub(crate) use self::after_handler::AfterHandler;
pub use self::argument::{ArgumentKind, Attempt, FromCall, Key, State, Topic};
pub use self::batch::Batch;
pub use self::call::Call;
pub(crate) use self::call::{CallParts, CallSource};
pub(crate) use self::erased::{ErasedHandler, Slot};
pub use self::failure::{Failure, FailureKind};
pub use self::function::{BlockingHandler, Handler, HandlerOutput};
pub(crate) use self::interceptor::intercept;
pub use self::interceptor::{HandlerInterceptor, Next};
pub use self::marks::{FailedAt, Permanent, ResultExt};
pub use self::needs::Needs;
pub use self::output::{Outbox, Publish};
pub use self::recoverer::Recoverer;
