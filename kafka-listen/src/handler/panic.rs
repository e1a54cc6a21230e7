//! Turns a panic in the user's code into a failure.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::Poll;

use super::failure::Failure;

#[inline]
pub(crate) fn catch<T>(user_code: impl FnOnce() -> T) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(user_code)).map_err(Failure::panicked)
}

pub(crate) async fn catch_async<T>(user_code: impl Future<Output = T>) -> Result<T, Failure> {
    let mut user_code = pin!(user_code);
    poll_fn(|cx| {
        catch(|| user_code.as_mut().poll(cx))
            .map_or_else(|panic| Poll::Ready(Err(panic)), |poll| poll.map(Ok))
    })
    .await
}
