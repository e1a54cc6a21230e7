//! Listeners and connections.

mod connection;
mod entrance;
mod frames;
mod port;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpListener;

pub(crate) use entrance::Entrance;
pub(crate) use port::Port;

use crate::broker::Broker;
use crate::config::Settings;
use crate::limits::MAX_CONNECTIONS;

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

/// How many connections a broker has.
#[derive(Default)]
struct Seats {
    total: i64,
    by_address: HashMap<IpAddr, i64>,
}

/// One connection's place within the limits.
struct Seat {
    seats: Arc<Mutex<Seats>>,
    address: IpAddr,
}

impl Seat {
    fn take(seats: &Arc<Mutex<Seats>>, address: IpAddr, settings: &Settings) -> Result<Seat, String> {
        let mut taken = seats.lock();
        let limit = settings.long("max.connections").min(MAX_CONNECTIONS);
        if taken.total >= limit {
            return Err(format!("the broker has its limit of {limit} (max.connections)"));
        }
        let limit = settings.long("max.connections.per.ip");
        if taken.by_address.get(&address).copied().unwrap_or(0) >= limit {
            return Err(format!("the address has its limit of {limit} (max.connections.per.ip)"));
        }
        taken.total += 1;
        *taken.by_address.entry(address).or_default() += 1;
        Ok(Seat { seats: seats.clone(), address })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut taken = self.seats.lock();
        taken.total -= 1;
        if let Some(count @ 2..) = taken.by_address.remove(&self.address) {
            taken.by_address.insert(self.address, count - 1);
        }
    }
}
