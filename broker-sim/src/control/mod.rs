//! Faults and inspection over HTTP, so that a test in any language can use them, and a dashboard for people.
//!
//! ```
//! use std::sync::Arc;
//! use broker_sim::{Cluster, control::Control};
//!
//! let cluster = Arc::new(Cluster::builder().brokers(3).start()?);
//! let control = Control::start(cluster.clone(), 0)?;
//! println!("curl -X POST '{}/kill?broker=0'", control.url());
//! # Ok::<(), broker_sim::Error>(())
//! ```

mod arguments;
mod call;
mod dashboard;
mod guard;
mod printable;
mod records;
mod reply;
mod route;
mod run;
mod security;
mod wait;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread::JoinHandle;

use tokio::sync::oneshot;

#[cfg(feature = "cli")]
pub(crate) use self::{
    call::Call,
    printable::escape_controls,
    records::{Data, ShownRecord},
    run::Status,
};
use crate::{Cluster, Error, Result};

/// A cluster's control endpoint, on loopback. Dropping it frees the port and releases its reference to the
/// cluster.
#[derive(Debug)]
#[must_use = "the endpoint closes when this is dropped"]
pub struct Control {
    address: SocketAddr,
    server: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Control {
    /// Serves `cluster` at `port` of 127.0.0.1, on a thread of its own. Port 0 picks a free one.
    pub fn start(cluster: Arc<Cluster>, port: u16) -> Result<Control> {
        let wanted = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let cannot_listen = |cause| Error::Listen { address: wanted.to_string(), cause };
        let listener = TcpListener::bind(wanted).map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        listener.set_nonblocking(true).map_err(cannot_listen)?;

        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::Threads)?;
        let listener = {
            let _context = runtime.enter();
            tokio::net::TcpListener::from_std(listener).map_err(cannot_listen)?
        };
        let (stop, stopped) = oneshot::channel();
        let serve = move || {
            runtime.spawn(axum::serve(listener, route::router(cluster)).into_future());
            let _ = runtime.block_on(stopped);
        };
        let thread = std::thread::Builder::new()
            .name("broker-sim-control".into())
            .spawn(serve)
            .map_err(Error::Threads)?;
        Ok(Control { address, server: Some((stop, thread)) })
    }

    /// Such as `http://127.0.0.1:9089`. A browser finds the dashboard there.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.server.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
