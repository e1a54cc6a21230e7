//! Listeners that read nothing though no call fails. Health and the log have to say why.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use kafka_listen::ListenerHealth;
use support::{logs, unique};

use super::*;

async fn start(rig: &Rig, config: KafkaConfig, listener: Listener) -> RunningApp {
    // Starting waits for the join, which some of these tests keep from happening.
    let app = rig.start_with(config.set("listener.stuck_after", "1s"), listener).await;
    let handle = app.handle();
    tokio::spawn(async move { handle.start(ID).await });
    app
}

fn listener(rig: &Rig) -> Listener {
    rig.listener_without_classic_settings().auto_start(false).handler(scripted)
}

/// Waits for a problem that has all of `parts`, and checks that the log has it too.
async fn stalls(app: &RunningApp, parts: &[&str]) {
    let find = || {
        let problems = health(app).problems;
        let is_it = |message: &str| parts.iter().all(|part| message.contains(part));
        problems.iter().any(|problem| is_it(&problem.message)).then_some(()).ok_or(problems)
    };
    wait::ok_async(&format!("a problem with {parts:?}"), find).await;
    wait::until_async("its line in the log", || !logs::containing(parts).is_empty()).await;
}

/// A rig whose two partitions each have one replica, on different brokers. Returns the leader of partition 0.
fn rig_with_single_replicas() -> (Rig, i32) {
    let mut rig = rig_on(3, &[]);
    rig.topic = unique("single");
    rig.kafka.create_topic(&rig.topic, 2, 1, &[]);
    let leader = rig.kafka.cluster().partition(&rig.topic, 0).unwrap().leader.unwrap();
    (rig, leader)
}

#[tokio::test]
async fn a_partition_with_no_leader_is_named_and_its_idle_neighbour_is_not() {
    let (rig, leader) = rig_with_single_replicas();
    let app = start(&rig, rig.kafka.config(), listener(&rig)).await;
    rig.commits(0).await;
    rig.kafka.cluster().kill(leader).unwrap();
    stalls(&app, &[&format!("{}-0", rig.topic), "no leader"]).await;
    assert!(!format!("{:?}", health(&app).problems).contains(&format!("{}-1", rig.topic)));

    rig.kafka.cluster().restart(leader).unwrap();
    heals(&app).await;
}

#[tokio::test]
async fn a_leader_that_does_not_answer_is_named() {
    let (rig, leader) = rig_with_single_replicas();
    let app = start(&rig, rig.kafka.config(), listener(&rig)).await;
    rig.commits(0).await;
    rig.kafka.cluster().latency(leader, Duration::MAX).unwrap();
    stalls(&app, &[&format!("{}-0", rig.topic), &format!("broker {leader}")]).await;
}

#[tokio::test]
async fn an_open_transaction_that_holds_a_partition_back_is_named() {
    let rig = rig_on(1, &[]);
    let mut writer = rig.kafka.transactional("writer");
    writer.write(&rig.topic, 0, ["0"]);
    rig.write(&["1"]);
    let app = start(&rig, rig.kafka.config(), listener(&rig)).await;
    stalls(&app, &[&rig.topic, "transaction", "offset 0"]).await;
    assert!(app.handle().health().ready);

    writer.end(true);
    rig.probe.sees(&["0", "1"]).await;
    heals(&app).await;
}

#[tokio::test]
async fn fetches_that_librdkafka_retries_in_silence_are_noticed() {
    let rig = rig_on(1, &[]);
    rig.write(&["0"]);
    rig.kafka.cluster().fail_next("Fetch", usize::MAX, "KAFKA_STORAGE_ERROR").unwrap();
    let app = start(&rig, rig.kafka.config(), listener(&rig)).await;
    stalls(&app, &[&rig.topic, "fetches bring no records"]).await;
}

#[tokio::test]
async fn a_group_with_no_coordinator_is_named() {
    let rig = rig_on(1, &[("offsets.topic.replication.factor", "3")]);
    let app = start(&rig, rig.kafka.config(), listener(&rig)).await;
    stalls(&app, &[&rig.group, "coordinator", "offsets.topic.replication.factor"]).await;
}

#[tokio::test]
async fn a_join_that_waits_for_a_member_that_is_gone_is_named() {
    let rig = rig_on(1, &[]);
    // A static member does not leave when it stops.
    let gone = rig.listener().property("group.instance.id", "gone").handler(scripted);
    rig.start(gone).await.shutdown().await.unwrap();
    let app = start(&rig, rig.kafka.config(), listener(&rig)).await;
    stalls(&app, &[&rig.group, "rebalancing"]).await;

    rig.kafka.cluster().advance_time(Duration::from_secs(46)).unwrap();
    holds(&app, 1).await;
    heals(&app).await;
}

#[tokio::test]
async fn a_broker_that_lacks_the_consumer_protocol_is_named() {
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = proxy.local_addr().unwrap();
    let broker = format!("127.0.0.2:{}", address.port());
    let cluster = Cluster::builder().config("listeners", format!("PLAINTEXT://{broker}"));
    let cluster = cluster.config("advertised.listeners", format!("PLAINTEXT://{address}")).start().unwrap();
    std::thread::spawn(move || hide_the_consumer_protocol(&proxy, &broker));

    let rig = Rig::on(Kafka::embedded(cluster), 1);
    let app = start(&rig, rig.kafka.config().set("group.protocol", "consumer"), listener(&rig)).await;
    stalls(&app, &[&rig.group, "group.protocol=consumer"]).await;
}

/// Forwards connections, and takes ConsumerGroupHeartbeat out of the ApiVersions response that opens each.
fn hide_the_consumer_protocol(proxy: &TcpListener, broker: &str) {
    const HEARTBEAT_FROM_VERSION_0: [u8; 4] = [0, 68, 0, 0];
    let forward = |mut from: TcpStream, mut to: TcpStream| {
        let _ = std::io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Both);
    };
    for mut client in proxy.incoming().flatten() {
        let Ok(mut server) = TcpStream::connect(broker) else { return };
        let (from, to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
        std::thread::spawn(move || forward(from, to));
        std::thread::spawn(move || -> std::io::Result<()> {
            let mut length = [0; 4];
            server.read_exact(&mut length)?;
            let mut response = vec![0; u32::from_be_bytes(length) as usize];
            server.read_exact(&mut response)?;
            let is_api_list = response.windows(4).any(|entry| entry == [0, 18, 0, 0]);
            if let Some(at) = response.windows(4).position(|entry| entry == HEARTBEAT_FROM_VERSION_0) {
                response[at] = if is_api_list { 0x7f } else { 0 };
            }
            client.write_all(&[&length[..], &response].concat())?;
            forward(server, client);
            Ok(())
        });
    }
}

/// Runs itself in a process of its own, which has too few file descriptors for its listeners.
#[cfg(unix)]
#[tokio::test]
async fn listeners_that_have_run_out_of_file_descriptors_say_so() {
    const SERVERS: &str = "SERVERS_FOR_TOO_MANY_LISTENERS";
    let Ok(servers) = std::env::var(SERVERS) else {
        let cluster = Cluster::builder().topic("input", 1, 1).start().unwrap();
        let mut itself = std::process::Command::new("sh");
        itself.args(["-c", r#"ulimit -n 128 && exec "$0" "$1""#]).arg(std::env::current_exe().unwrap());
        itself.arg("run_out_of_file_descriptors").env(SERVERS, cluster.bootstrap_servers());
        return assert!(support::Process::spawn(&mut itself).succeed().contains("1 passed"));
    };
    let listeners = (0..20).map(|n| format!("listener-{n}"));
    let listeners = listeners.map(|id| Listener::builder(&id).topic("input").group(&id).handler(async || {}));
    let config = KafkaConfig::new(servers).set("listener.stuck_after", "1s");
    let app = KafkaApp::new(config).listeners(listeners).start().await.unwrap();
    let explained = || {
        let health = app.handle().health();
        // A partition's lag is known once a fetch has been answered.
        let reads = |it: &&ListenerHealth| it.partitions.first().is_some_and(|held| held.lag.is_some());
        let stalled: Vec<_> = health.listeners.iter().filter(|it| !reads(it)).collect();
        let names_the_cause =
            |it: &&ListenerHealth| format!("{:?}", it.problems).contains("Too many open files");
        (!stalled.is_empty() && stalled.iter().all(names_the_cause))
            .then_some(())
            .ok_or(format!("{stalled:?}"))
    };
    wait::ok_async("each listener that does not read to say why", explained).await;
}
