//! Listeners and connections.

mod connection;
mod connection_quotas;
mod frames;
mod listener_security;
mod port;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpListener;

use connection_quotas::{ConnectionPermit, ConnectionQuotas};
pub(crate) use listener_security::ListenerSecurity;
pub(crate) use port::Port;

use crate::broker::Broker;

/// Takes clients on a broker's listeners until the broker ends.
pub(crate) fn serve(broker: &Arc<Broker>, listeners: Vec<(Arc<ListenerSecurity>, TcpListener)>) {
    let quotas = Arc::new(Mutex::new(ConnectionQuotas::default()));
    for (listener_security, listener) in listeners {
        broker.spawn(accept(broker.clone(), listener_security, listener, quotas.clone()));
    }
}

async fn accept(
    broker: Arc<Broker>,
    listener_security: Arc<ListenerSecurity>,
    listener: TcpListener,
    quotas: Arc<Mutex<ConnectionQuotas>>,
) {
    /// `accept` usually fails because the process is out of file descriptors, and that takes time to clear.
    const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => match ConnectionPermit::take(&quotas, peer.ip(), &broker.settings()) {
                Ok(permit) => {
                    let served = connection::serve(broker.clone(), listener_security.clone(), stream, peer);
                    broker.spawn(async move {
                        served.await;
                        drop(permit);
                    });
                }
                Err(reason) => tracing::warn!(broker = broker.id, %peer, "refused a connection: {reason}"),
            },
            Err(error) => {
                tracing::warn!(broker = broker.id, %error, "cannot accept a connection");
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}
