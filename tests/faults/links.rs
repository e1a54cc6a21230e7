//! The delaying proxy that other tests and the benchmarks rely on. A loaded machine only makes it slower, so
//! these tests put no upper limit on a time.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use broker_sim::Cluster;
use kafka_listen::prelude::*;
use support::{Kafka, wait};
use wire::Link;

const ROUND_TRIP: Duration = Duration::from_millis(20);

/// The client's and the server's end of a new connection through a link.
fn connect(round_trip: Duration) -> (TcpStream, TcpStream) {
    let listen = || TcpListener::bind("127.0.0.1:0").unwrap();
    let server = listen();
    let link = Link::start(listen(), server.local_addr().unwrap(), round_trip);
    let ends = (TcpStream::connect(link.address()).unwrap(), server.accept().unwrap().0);
    for end in [&ends.0, &ends.1] {
        end.set_nodelay(true).unwrap();
        end.set_read_timeout(Some(wait::DEADLINE)).unwrap();
    }
    ends
}

fn time_one_byte(mut from: &TcpStream, mut to: &TcpStream) -> Duration {
    let start = Instant::now();
    from.write_all(b"x").unwrap();
    to.read_exact(&mut [0]).unwrap();
    start.elapsed()
}

#[test]
fn connecting_takes_a_round_trip_and_each_way_half_of_one() {
    let start = Instant::now();
    let (client, server) = connect(ROUND_TRIP);
    assert!(start.elapsed() >= ROUND_TRIP);
    assert!(time_one_byte(&client, &server) >= ROUND_TRIP / 2);
    assert!(time_one_byte(&server, &client) >= ROUND_TRIP / 2);
}

#[test]
fn bytes_overlap_and_arrive_in_order_before_the_close() {
    // If each read waited for the one before it, these 64 MB would outlast the deadline.
    let (mut client, mut server) = connect(Duration::from_secs(1));
    let block: Vec<u8> = (0..1 << 20).map(|_| fastrand::u8(..)).collect();
    let sent = block.repeat(64);
    let (start, mut received) = (Instant::now(), Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| server.read_to_end(&mut received).unwrap());
        client.write_all(&sent).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
    });
    assert!(received == sent && start.elapsed() < wait::DEADLINE);

    server.write_all(b"reply").unwrap();
    drop(server);
    assert_eq!(std::io::read_to_string(client).unwrap(), "reply");
}

#[tokio::test]
async fn clients_reach_every_broker_through_its_link() {
    let kafka = Kafka::behind_links(Cluster::builder(), 3, ROUND_TRIP);
    let topic = kafka.topic("linked", 3);
    let template = KafkaTemplate::new(&kafka.config()).await.unwrap();
    // The first round also opens the connections.
    for partition in [0, 1, 2, 0, 1, 2] {
        let start = Instant::now();
        template.send_record(ProducerRecord::new(&topic, "value").partition(partition)).await.unwrap();
        assert!(start.elapsed() >= ROUND_TRIP);
    }
    assert_eq!(kafka.read(&topic).len(), 6);
}
