//! Which functions are handlers, and what they may return.

use super::argument::FromCall;
use super::call::Call;
use super::failure::Failure;
use super::needs::Needs;
use crate::codec::BoxError;

/// What a handler may return: `()`, or `Result<(), E>` with an error that can be boxed.
#[diagnostic::on_unimplemented(
    message = "a Kafka handler cannot return `{Self}`",
    label = "return `()` or `Result<(), E>`",
    note = "`E` may be `anyhow::Error`, `String`, or any `Error + Send + Sync`; to publish what it returns, add `send_to = \"topic\"`"
)]
pub trait HandlerOutput {
    /// Whether the attempt succeeded.
    fn into_result(self) -> Result<(), Failure>;
}

impl HandlerOutput for () {
    #[inline]
    fn into_result(self) -> Result<(), Failure> {
        Ok(())
    }
}

#[diagnostic::do_not_recommend]
impl<E: Into<BoxError>> HandlerOutput for Result<(), E> {
    #[inline]
    fn into_result(self) -> Result<(), Failure> {
        self.map_err(Failure::new)
    }
}

/// An async function or closure of up to 12 [`FromCall`] arguments.
///
/// It is cloned for each call, so a closure should capture only what is cheap to clone.
#[diagnostic::on_unimplemented(
    message = "this is not an async Kafka handler",
    note = "each argument must be a `Decode` or `FromCall` type, and the future must be `Send`",
    note = "give a plain `fn` to `blocking_handler`; put `#[kafka_listener]` on a function to have the wrong argument pointed out"
)]
pub trait Handler<Arguments>: Clone + Send + Sync + 'static {
    /// What it returns: a [`HandlerOutput`], or with `send_to` a [`Publish`](super::Publish).
    type Output;

    #[doc(hidden)]
    fn needs() -> Needs;

    #[doc(hidden)]
    fn handle(self, call: Call) -> impl Future<Output = Result<Self::Output, Failure>> + Send + 'static;
}

/// As [`Handler`], for a plain function or closure, which may block.
#[diagnostic::on_unimplemented(
    message = "this is not a plain Kafka handler",
    note = "each argument must be a `Decode` or `FromCall` type",
    note = "put `#[kafka_listener]` on a function to have the wrong argument pointed out"
)]
pub trait BlockingHandler<Arguments>: Clone + Send + Sync + 'static {
    /// What it returns: a [`HandlerOutput`], or with `send_to` a [`Publish`](super::Publish).
    type Output;

    #[doc(hidden)]
    fn needs() -> Needs;

    #[doc(hidden)]
    fn handle(self, call: Call) -> impl Future<Output = Result<Self::Output, Failure>> + Send + 'static;
}

/// Implements both traits for these arguments, and for each shorter tail of them.
macro_rules! handlers {
    () => {};
    ($first:ident: $First:ident $(, $rest:ident: $Rest:ident)*) => {
        handlers!(@one $first: $First $(, $rest: $Rest)*);
        handlers!($($rest: $Rest),*);
    };
    (@one $($argument:ident: $Argument:ident),*) => {
        #[diagnostic::do_not_recommend]
        impl<Function, Running, $($Argument: FromCall),*> Handler<($($Argument,)*)> for Function
        where
            Function: FnOnce($($Argument),*) -> Running + Clone + Send + Sync + 'static,
            Running: Future + Send + 'static,
        {
            type Output = Running::Output;

            fn needs() -> Needs {
                Needs::new()$(.argument::<$Argument>())*
            }

            async fn handle(self, _call: Call) -> Result<Self::Output, Failure> {
                $(let $argument = _call.argument().await?;)*
                Ok(self($($argument),*).await)
            }
        }

        #[diagnostic::do_not_recommend]
        impl<Function, Output, $($Argument: FromCall),*> BlockingHandler<($($Argument,)*)> for Function
        where
            Function: FnOnce($($Argument),*) -> Output + Clone + Send + Sync + 'static,
            Output: 'static,
        {
            type Output = Output;

            fn needs() -> Needs {
                Needs::new().blocking()$(.argument::<$Argument>())*
            }

            async fn handle(self, _call: Call) -> Result<Self::Output, Failure> {
                $(let $argument = _call.argument().await?;)*
                Ok(self($($argument),*))
            }
        }
    };
}
handlers!(@one);
handlers!(a: A, b: B, c: C, d: D, e: E, f: F, g: G, h: H, i: I, j: J, k: K, l: L);
