//! Clusters that start from one `server.properties` a broker.

use std::path::{Path, PathBuf};

use broker_sim::Cluster;
use kafka_protocol::messages::{
    DescribeClusterRequest, DescribeLogDirsRequest, FindCoordinatorRequest, MetadataRequest,
};
use wire::{Client, Connection, text, wait};

use super::create_with_defaults;

fn save(folder: &Path, name: &str, text: &str) -> PathBuf {
    let path = folder.join(name);
    std::fs::write(&path, text.replace("FOLDER", folder.to_str().unwrap())).unwrap();
    path
}

fn replicas_in(folder: &Path) -> Vec<String> {
    let names =
        std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut replicas: Vec<_> = names.filter(|name| name.starts_with("orders-")).collect();
    replicas.sort();
    replicas
}

#[test]
fn each_file_gives_a_broker_its_id_and_folders() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let common = "listeners=PLAINTEXT://127.0.0.1:0\nnum.partitions=4\nzookeeper.connect=localhost:2181\n";
    let builder = || {
        let first = save(folder, "first.properties", &format!("broker.id=10\nlog.dir=FOLDER/one\n{common}"));
        let second = format!("\u{feff}broker.id : 20 \nlog.dirs = FOLDER/two, FOLDER/three\n{common}");
        let second = save(folder, "second.properties", &second.replace('\n', "\r\n"));
        Cluster::builder().data_dir(folder.join("cluster")).properties_file(first).properties_file(second)
    };
    let cluster = builder().start().unwrap();
    let client = Client::new(cluster.bootstrap_servers());
    assert_eq!(client.brokers(), [10, 20]);
    create_with_defaults(&client, "orders");
    client.write("orders", 3, ["a"]);

    assert_eq!(replicas_in(&folder.join("one")), ["orders-0", "orders-1", "orders-2", "orders-3"]);
    let described =
        client.broker(20).call(5, &DescribeLogDirsRequest::default().with_topics(None)).unwrap().results;
    assert_eq!(described.len(), 2);
    for (result, name) in described.iter().zip(["two", "three"]) {
        assert_eq!(Path::new(result.log_dir.as_str()), folder.join(name));
        let partitions = &result.topics[0].partitions;
        let listed: Vec<_> =
            partitions.iter().map(|partition| format!("orders-{}", partition.partition_index)).collect();
        assert_eq!((listed.len(), listed), (2, replicas_in(&folder.join(name))));
        assert!(
            partitions
                .iter()
                .all(|partition| (partition.partition_size > 0) == (partition.partition_index == 3))
        );
    }

    drop(cluster);
    let cluster = builder().start().unwrap();
    assert_eq!(Client::new(cluster.bootstrap_servers()).read("orders")[0].text(), "a");
}

/// The addresses that the three APIs which hand out brokers give a client that connects to `address`.
fn addresses_told(address: &str) -> [String; 3] {
    let mut broker = Connection::open(address).unwrap();
    let metadata = broker.call(12, &MetadataRequest::default()).unwrap().brokers.remove(0);
    let cluster = broker.call(1, &DescribeClusterRequest::default()).unwrap().brokers.remove(0);
    let coordinator = wait::ok("a coordinator", || {
        let reply = broker.call(3, &FindCoordinatorRequest::default().with_key(text("billing"))).unwrap();
        if reply.error_code == 0 { Ok(reply) } else { Err(reply.error_code) }
    });
    [(metadata.host, metadata.port), (cluster.host, cluster.port), (coordinator.host, coordinator.port)]
        .map(|(host, port)| format!("{host}:{port}"))
}

/// Only Linux has more than one loopback address without being set up for it.
#[cfg(target_os = "linux")]
#[test]
fn a_client_is_told_the_advertised_address_of_the_listener_that_it_came_in_on() {
    let folder = tempfile::tempdir().unwrap();
    // No other test listens on this address, so the port stays free.
    let external = std::net::TcpListener::bind("127.0.0.2:0").unwrap().local_addr().unwrap().to_string();
    let text = format!(
        "listeners=INTERNAL://127.0.0.1:0,EXTERNAL://{external}\n\
         advertised.listeners=INTERNAL://localhost:0,EXTERNAL://127.0.0.3:19092\n\
         listener.security.protocol.map=INTERNAL:PLAINTEXT,EXTERNAL:PLAINTEXT\n\
         inter.broker.listener.name=INTERNAL\n"
    );
    let cluster =
        Cluster::builder().properties_file(save(folder.path(), "server.properties", &text)).start().unwrap();

    let servers = cluster.bootstrap_servers();
    let port = servers.rsplit_once(':').unwrap().1;
    assert_eq!(addresses_told(&format!("127.0.0.1:{port}")), [format!("localhost:{port}").as_str(); 3]);
    assert_eq!(addresses_told(&external), ["127.0.0.3:19092"; 3]);
}

#[test]
fn a_misspelt_key_stops_the_start_before_anything_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let file = save(folder.path(), "server.properties", "log.dirs=FOLDER/logs\nnum.partition=3\n");
    let refused = Cluster::builder().data_dir(folder.path().join("cluster")).properties_file(&file).start();
    let message = refused.err().unwrap().to_string();
    for word in ["\"num.partition\"", "num.partitions?", file.to_str().unwrap()] {
        assert!(message.contains(word), "{message}");
    }
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}
