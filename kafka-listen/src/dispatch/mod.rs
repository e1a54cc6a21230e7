//! Calls a listener's handler for the records that its members hand over, and marks them as settled.

mod ack_state;
pub(crate) mod assigned_partition;
pub(crate) mod caller;
pub(crate) mod context;
mod dispatcher;
mod stop;
mod transaction;
mod verdict;
mod worker;

use std::sync::Arc;

use self::context::Context;
pub(crate) use self::dispatcher::Dispatcher;
use self::dispatcher::{Spawners, Task};

/// Begins one run of a listener. Workers start as they are needed.
pub(crate) fn start(context: Arc<Context>) -> Arc<Dispatcher> {
    let verdict = |dispatcher: &Arc<Dispatcher>, task| {
        let carrying_out = verdict::carry_out(Arc::clone(dispatcher), task);
        dispatcher.context.runtime.spawn(caller::within(dispatcher, carrying_out));
    };
    Dispatcher::start(context, Spawners { worker: worker::spawn, verdict })
}
