//! A TCP proxy that gives loopback the round trip of a network.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

const READ_SIZE: usize = 256 * 1024;

/// A sender is held back once this many reads are on their way, as TCP's window would hold it back.
const READS_UNDER_WAY: usize = 1024;

/// Linux may end a sleep this much late, to group timers.
const TIMER_SLACK: Duration = Duration::from_micros(50);

/// Passes connections on to a server, and delays bytes and closes by half the round trip each way.
///
/// Requests overlap, and bandwidth is not limited. A new connection costs one more round trip, as TCP's
/// handshake does. If the server refuses a connection, the client's is closed. It runs on threads of its own,
/// because tokio's timer counts whole milliseconds.
///
/// Once dropped, it takes no new connections. Open ones last until either end closes them.
pub struct Link {
    address: SocketAddr,
    dropped: Arc<AtomicBool>,
}

impl Link {
    /// Takes a bound listener, because a broker must be told the address to advertise before it starts.
    pub fn start(listener: TcpListener, server: SocketAddr, round_trip: Duration) -> Self {
        assert!(server.ip().is_loopback(), "{server} is not a loopback address");
        let address = listener.local_addr().expect("a listener has an address");
        let dropped = Arc::new(AtomicBool::new(false));
        let link = Self { address, dropped: dropped.clone() };
        thread::spawn(move || {
            for client in listener.incoming().take_while(|_| !dropped.load(Ordering::SeqCst)).flatten() {
                thread::spawn(move || serve(&client, server, round_trip));
            }
        });
        link
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.dropped.store(true, Ordering::SeqCst);
        // This wakes the thread that accepts connections.
        drop(TcpStream::connect(self.address));
    }
}

fn serve(client: &TcpStream, server: SocketAddr, round_trip: Duration) -> io::Result<()> {
    sleep_until(Instant::now() + round_trip);
    let server = &TcpStream::connect(server)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    thread::scope(|scope| {
        for (from, to) in [(client, server), (server, client)] {
            let (sender, receiver) = mpsc::sync_channel(READS_UNDER_WAY);
            scope.spawn(move || read(from, &sender, round_trip / 2));
            scope.spawn(move || {
                if write(to, &receiver).is_err() {
                    // The reader must end too, so that both sockets are closed.
                    drop(from.shutdown(Shutdown::Read));
                }
            });
        }
    });
    Ok(())
}

/// Bytes, and when they are to arrive. No bytes stand for the end of the stream.
type Delayed = (Instant, Vec<u8>);

fn read(mut from: &TcpStream, sender: &mpsc::SyncSender<Delayed>, delay: Duration) {
    let mut buffer = vec![0; READ_SIZE];
    loop {
        let length = match from.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            // A reset is passed on as a close.
            outcome => outcome.unwrap_or(0),
        };
        if sender.send((Instant::now() + delay, buffer[..length].to_vec())).is_err() || length == 0 {
            return;
        }
    }
}

fn write(mut to: &TcpStream, receiver: &mpsc::Receiver<Delayed>) -> io::Result<()> {
    for (due, bytes) in receiver {
        sleep_until(due);
        to.write_all(&bytes)?;
    }
    to.shutdown(Shutdown::Write)
}

fn sleep_until(due: Instant) {
    thread::sleep(due.saturating_duration_since(Instant::now() + TIMER_SLACK));
    while Instant::now() < due {
        std::hint::spin_loop();
    }
}
