//! Puts a round trip in front of a listener that `tests/kafka/kafka --proxied` has made, until its input ends.

use std::io::{self, stdin};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::{Context, ensure};
use wire::Link;

fn main() -> anyhow::Result<()> {
    let arguments = <[String; 3]>::try_from(Vec::from_iter(std::env::args()));
    let [_, milliseconds, servers] = arguments.ok().context("usage: bench-link MILLISECONDS SERVERS")?;
    let round_trip = Duration::from_millis(milliseconds.parse()?);
    let mut links = Vec::new();
    for server in servers.split(',') {
        let advertised: SocketAddr = server.parse()?;
        ensure!(advertised.ip().is_loopback(), "{advertised} is not a loopback address");
        let bound = (Ipv4Addr::new(127, 0, 0, 2), advertised.port());
        links.push(Link::start(TcpListener::bind(advertised)?, bound.into(), round_trip));
    }
    println!("ready");
    io::copy(&mut stdin(), &mut io::sink())?;
    Ok(())
}
