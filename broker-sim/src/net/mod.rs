//! Listeners and connections.

mod connection;
mod entrance;
mod frames;
mod port;
mod seats;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpListener;

pub(crate) use entrance::Entrance;
pub(crate) use port::Port;
use seats::{Seat, Seats};

use crate::broker::Broker;

/// Takes clients on a broker's listeners until the broker ends.
pub(crate) fn serve(broker: &Arc<Broker>, listeners: Vec<(Arc<Entrance>, TcpListener)>) {
    let seats = Arc::new(Mutex::new(Seats::default()));
    for (entrance, listener) in listeners {
        broker.spawn(accept(broker.clone(), entrance, listener, seats.clone()));
    }
}

async fn accept(
    broker: Arc<Broker>,
    entrance: Arc<Entrance>,
    listener: TcpListener,
    seats: Arc<Mutex<Seats>>,
) {
    /// The usual cause of a failure is that the process has no file descriptor left, which takes time to pass.
    const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => match Seat::take(&seats, peer.ip(), &broker.settings()) {
                Ok(seat) => {
                    let served = connection::serve(broker.clone(), entrance.clone(), stream, peer);
                    broker.spawn(async move {
                        served.await;
                        drop(seat);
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
