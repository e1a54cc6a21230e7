//! Calls a listener's handler for the records that its members hand over, and marks them as settled.

mod ack_state;
pub(crate) mod assigned_partition;
pub(crate) mod caller;
pub(crate) mod context;
mod dispatcher;
mod recover;
mod transaction;
mod worker;

use std::sync::Arc;

use self::context::Context;
pub(crate) use self::dispatcher::Dispatcher;
use self::dispatcher::{Spawners, Task};

/// Begins one run of a listener. Workers start as they are needed.
pub(crate) fn start(context: Arc<Context>) -> Arc<Dispatcher> {
    let recovery = |dispatcher: &Arc<Dispatcher>, task| {
        let recovering = recover::run(Arc::clone(dispatcher), task);
        dispatcher.context.runtime.spawn(caller::within(dispatcher, recovering));
    };
    Dispatcher::start(context, Spawners { worker: worker::spawn, recovery })
}
