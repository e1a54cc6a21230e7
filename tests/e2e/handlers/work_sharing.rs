//! Groups each get every record, and the members of one group share them.

use std::process::Command;

use kafka_listen::prelude::*;
use support::{Process, unique, wait};

use super::{Notes, Stage};

const PARTITIONS: i32 = 3;

#[kafka_listener(topic = "${topic}")]
async fn share(value: String, State(notes): State<Notes>) {
    notes.push(value);
}

struct Member {
    app: RunningApp,
    notes: Notes,
}

/// With heartbeats that notice a rebalance soon.
fn alert(config: KafkaConfig) -> KafkaConfig {
    config.set("heartbeat.interval.ms", 200)
}

impl Member {
    async fn join(config: KafkaConfig) -> Self {
        let notes = Notes::default();
        let app = KafkaApp::new(alert(config)).state(notes.clone()).listeners(listeners![share]);
        Self { app: app.start().await.unwrap(), notes }
    }

    fn partitions_held(&self) -> usize {
        self.app.handle().health().listeners[0].partitions.len()
    }
}

/// Writes ten records to each partition, and returns their values, sorted.
fn write_round(stage: &Stage, round: usize) -> Vec<String> {
    let values_for = |partition| (0..10).map(move |index| format!("{round}-{partition}-{index}"));
    for partition in 0..PARTITIONS {
        stage.kafka.write(&stage.topic, partition, values_for(partition));
    }
    (0..PARTITIONS).flat_map(values_for).collect()
}

#[tokio::test]
async fn two_groups_each_get_every_record() {
    let stage = Stage::new(PARTITIONS);
    let first = Member::join(stage.config()).await;
    let second = Member::join(stage.config().set("group.id", unique("other"))).await;
    let written = write_round(&stage, 0);
    for member in [first, second] {
        member.notes.reaches(written.len()).await;
        member.app.shutdown().await.unwrap();
        assert_eq!(member.notes.sorted(), written);
    }
}

#[tokio::test]
async fn members_share_three_partitions_and_a_fourth_is_idle() {
    let stage = Stage::new(PARTITIONS);
    let mut members = Vec::new();
    for (round, shares) in [vec![3], vec![1, 2], vec![1, 1, 1], vec![0, 1, 1, 1]].into_iter().enumerate() {
        members.push(Member::join(stage.config()).await);
        wait::equal_async("the members' shares", shares, || {
            let mut held: Vec<_> = members.iter().map(Member::partitions_held).collect();
            held.sort_unstable();
            held
        })
        .await;

        let written = write_round(&stage, round);
        stage.caught_up().await;
        let mut handled = Vec::new();
        for member in &members {
            let notes = std::mem::take(&mut *member.notes.0.lock());
            assert_eq!(notes.len(), member.partitions_held() * 10);
            handled.extend(notes);
        }
        handled.sort();
        assert_eq!(handled, written, "each record goes to one member, once");
    }
    for member in members {
        member.app.shutdown().await.unwrap();
    }
}

/// Set for the process that is to be killed, which is this test binary again: its servers, topic and group.
const VICTIM: &str = "WORK_SHARING_VICTIM";

/// Handles half of each partition's ten records and hangs on the next, until it is killed or its parent is gone.
async fn be_the_victim(settings: &str) {
    #[kafka_listener(topic = "${topic}")]
    async fn hang_half_way(value: String) {
        if value.ends_with('5') {
            println!("\nstuck {value}");
            std::future::pending().await
        }
        println!("\nhandled {value}");
    }

    let [servers, topic, group] = settings.split(' ').collect::<Vec<_>>()[..] else { panic!("{settings}") };
    let config = alert(KafkaConfig::new(servers).set("values.topic", topic).set("group.id", group));
    // The shortest that Kafka allows. The other members keep theirs, which no busy machine lets run out.
    let config = config.set("session.timeout.ms", 6000);
    let _app = KafkaApp::new(config).listeners(listeners![hang_half_way]).start().await.unwrap();
    tokio::task::spawn_blocking(|| std::io::stdin().lines().count()).await.unwrap();
}

#[tokio::test]
async fn when_a_member_is_killed_the_rest_take_over_and_nothing_is_lost() {
    if let Ok(settings) = std::env::var(VICTIM) {
        return be_the_victim(&settings).await;
    }
    let stage = Stage::new(PARTITIONS);
    let survivor = Member::join(stage.config()).await;
    let this_test = "handlers::work_sharing::when_a_member_is_killed_the_rest_take_over_and_nothing_is_lost";
    let victim = Process::spawn(
        Command::new(std::env::current_exe().unwrap())
            .args([this_test, "--exact", "--nocapture"])
            .env(VICTIM, format!("{} {} {}", stage.kafka.bootstrap_servers(), stage.topic, stage.group)),
    );
    wait::equal_async("the survivor's share", 2, || survivor.partitions_held()).await;
    let written = write_round(&stage, 0);
    let printed = |prefix| -> Vec<String> {
        victim.stdout().iter().filter_map(|line| line.strip_prefix(prefix).map(str::to_owned)).collect()
    };
    wait::equal_async("the records that the victim hangs on", 1, || printed("stuck ").len()).await;
    let mut handled = printed("handled ");
    assert_eq!(handled.len(), 5);
    drop(victim);

    stage.caught_up().await;
    wait::equal_async("the survivor's share", 3, || survivor.partitions_held()).await;
    survivor.app.shutdown().await.unwrap();
    handled.extend(survivor.notes.all());
    handled.sort();
    handled.dedup();
    assert_eq!(handled, written);
}
