//! A listener's port, which stays reserved while its broker is down.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

use tokio::net::{TcpListener, TcpSocket};

use crate::error::{Error, Result};

pub(crate) struct Port {
    address: SocketAddr,
    /// A socket that is bound but not listening. Clients get a refused connection, and the system gives the
    /// port to nobody else.
    held: Option<TcpSocket>,
}

impl Port {
    /// Port 0 takes a free one.
    pub fn take(host: &str, port: u16) -> Result<Port> {
        let take = || {
            // IPv4 first, where a name such as `localhost` has both kinds of address.
            let address = (host, port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
            let socket = bind(address.ok_or(io::ErrorKind::AddrNotAvailable)?)?;
            Ok(Port { address: socket.local_addr()?, held: Some(socket) })
        };
        take().map_err(|cause| Error::Listen { address: format!("{host}:{port}"), cause })
    }

    pub fn number(&self) -> u16 {
        self.address.port()
    }

    /// Must be called within the cluster's runtime.
    pub fn listen(&mut self) -> Result<TcpListener> {
        const BACKLOG: u32 = 1024;
        // Linux lets the reserving socket stay bound beside the listener, so the port is never free when the
        // listener closes. Elsewhere, the reserving socket becomes the listener.
        let socket = bind(self.address).or_else(|cause| self.held.take().ok_or(cause));
        let listener = socket.and_then(|socket| socket.listen(BACKLOG));
        listener.map_err(|cause| Error::Listen { address: self.address.to_string(), cause })
    }

    /// Reserves the port after its listener has closed. If that fails, the next `listen` tries again and
    /// reports the error.
    pub fn hold(&mut self) {
        self.held = self.held.take().or_else(|| bind(self.address).ok());
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // SO_REUSEADDR keeps connections that are still closing from blocking a restart. On Windows it would let
    // other programs share the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    Ok(socket)
}
