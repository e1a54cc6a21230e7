//! Sending records.
//!
//! A send goes from `template`, which encodes it, through `pipeline` to the client's producer. `reporter` takes its
//! delivery report and resolves it in `future`. Its callback runs on the pipeline's callback thread.

mod fake;
mod future;
mod hooks;
mod in_flight;
mod pipeline;
mod reporter;
mod scope;
mod states;
mod template;
#[cfg(test)]
mod tests;
mod transaction;
mod transaction_pool;

pub use self::fake::SendProbe;
pub use self::future::{Queued, SendAllError, SendFuture};
pub use self::hooks::SendInterceptor;
pub(crate) use self::scope::{Room, ScopedSends, SendCounter, SendScope};
pub use self::template::KafkaTemplate;
pub(crate) use self::transaction::Transaction;
pub(crate) use self::transaction_pool::enclosing;
pub use crate::client::producer::SendResult;
