use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use super::*;

/// Passes connections on to `broker`, and damages each reply that has the word `fragile` in it.
fn damaging_proxy(proxy: TcpListener, broker: String) {
    fn relay_replies(mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
        loop {
            let mut size = [0; 4];
            from.read_exact(&mut size)?;
            let mut reply = vec![0; u32::from_be_bytes(size) as usize];
            from.read_exact(&mut reply)?;
            if let Some(at) = reply.windows(7).position(|word| word == b"fragile") {
                reply[at] = b'F';
            }
            to.write_all(&[&size[..], &reply].concat())?;
        }
    }
    for client in proxy.incoming() {
        let (Ok(client), Ok(server)) = (client, TcpStream::connect(&broker)) else { return };
        thread::spawn(move || {
            thread::scope(|scope| {
                scope.spawn(|| (io::copy(&mut &client, &mut &server), server.shutdown(Shutdown::Both)));
                drop((relay_replies(&server, &client), client.shutdown(Shutdown::Both)));
            });
        });
    }
}

#[tokio::test]
async fn a_corrupt_batch_is_neither_handled_nor_skipped() {
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy_address = proxy.local_addr().unwrap();
    // The broker binds the same port on another loopback address, and advertises the proxy.
    let bound = format!("127.0.0.2:{}", proxy_address.port());
    let cluster = Cluster::builder()
        .broker_config(0, "listeners", format!("PLAINTEXT://{bound}"))
        .broker_config(0, "advertised.listeners", format!("PLAINTEXT://{proxy_address}"));
    thread::spawn(|| damaging_proxy(proxy, bound));
    let rig = Rig::on(Kafka::embedded(cluster.start().unwrap()), 1);

    rig.write(&["0"]);
    let app = rig.start(rig.listener().handler(scripted)).await;
    rig.commits(1).await;
    rig.write(&["fragile"]);
    rig.write(&["2"]);
    let reason = fatal_end(app).await;
    assert!(reason.contains("CRC") && reason.contains(&rig.topic), "{reason}");
    assert_eq!((rig.probe.calls(), rig.committed()), (vec!["0".to_owned()], Some(1)));
}
