//! What the macros expand to, beside the public API. It may change in any release.

use std::marker::PhantomData;

use crate::codec::Decode;
use crate::handler::{ArgumentKind, Call, Failure, FromCall, Needs};
use crate::listener::{ANSWERS_A_BATCH, Listener, TRANSACTIONAL_AND_MANUAL};

/// Implemented by the type that `#[kafka_listener]` declares under a function's own name.
#[diagnostic::on_unimplemented(
    message = "this function is not a Kafka listener",
    label = "put `#[kafka_listener(topic = \"…\")]` on it"
)]
pub trait Annotated {
    fn listener() -> Listener;
}

/// Implemented by what the hidden companion of an annotated method returns.
#[diagnostic::on_unimplemented(
    message = "this is not a method with `#[kafka_listener]`",
    label = "check its name, and put `#[kafka_listener(topic = \"…\")]` on it"
)]
pub trait AnnotatedMethod: Into<Listener> {}

#[diagnostic::do_not_recommend]
impl AnnotatedMethod for Listener {}

pub fn listener_of(companion: impl AnnotatedMethod) -> Listener {
    companion.into()
}

/// Stands for a function or a method that lacks the attribute.
pub struct NotAnnotated;

/// Makes an argument. Every use starts at [`argument`], so a wrong type fails alike each time and is reported once.
pub struct Argument<A>(PhantomData<fn() -> A>);

pub const fn argument<A: FromCall>() -> Argument<A> {
    Argument(PhantomData)
}

impl<A> Argument<A> {
    pub const fn kind(self) -> ArgumentKind
    where
        A: FromCall,
    {
        A::KIND
    }

    pub fn add_needs(self, needs: Needs) -> Needs
    where
        A: FromCall,
    {
        needs.argument::<A>()
    }

    #[inline]
    pub fn make(self, call: &Call) -> impl Future<Output = Result<A, Failure>> + Send
    where
        A: FromCall,
    {
        call.argument()
    }
}

/// As [`Argument`], for one that has `#[header]`.
pub struct HeaderArgument<A>(&'static str, PhantomData<fn() -> A>);

pub const fn header<A: Decode>(name: &'static str) -> HeaderArgument<A> {
    HeaderArgument(name, PhantomData)
}

impl<A> HeaderArgument<A> {
    pub const fn kind(self) -> ArgumentKind {
        ArgumentKind::Record
    }

    pub fn add_needs(self, needs: Needs) -> Needs
    where
        A: Decode,
    {
        needs.argument::<A>()
    }

    pub fn make(self, call: &Call) -> impl Future<Output = Result<A, Failure>> + Send
    where
        A: Decode,
    {
        call.header(self.0)
    }
}

#[track_caller]
pub const fn check_beside(kind: ArgumentKind, earlier: &[ArgumentKind]) {
    if let Some(conflict) = kind.conflict(earlier) {
        panic!("{}", conflict);
    }
}

#[track_caller]
pub const fn check_for_a_batch(kinds: &[ArgumentKind]) {
    match kinds {
        [] => panic!("`batch(..)` sizes a batch, but the handler takes none; give it a `Batch<V>` argument"),
        [ArgumentKind::Batch, ..] => {}
        [_, rest @ ..] => check_for_a_batch(rest),
    }
}

#[track_caller]
pub const fn check_transactional(kind: ArgumentKind) {
    assert!(!matches!(kind, ArgumentKind::Acknowledgment), "{}", TRANSACTIONAL_AND_MANUAL);
}

#[track_caller]
pub const fn check_replies(kind: ArgumentKind) {
    assert!(!matches!(kind, ArgumentKind::Batch), "{}", ANSWERS_A_BATCH);
}
