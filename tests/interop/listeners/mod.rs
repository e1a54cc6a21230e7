//! A listener and a Java consumer share one group, whichever of them leads it.

use kafka_listen::RunningApp;
use support::listening::*;
use support::{Process, Record, tools, wait};

const PARTITIONS: i32 = 4;

fn java_member(rig: &Rig) -> Process {
    let cluster =
        ["--bootstrap-server", rig.kafka.bootstrap_servers(), "--topic", &rig.topic, "--group", &rig.group];
    tools::spawn("console-consumer", &[&cluster[..], &["--from-beginning"]].concat())
}

async fn our_member(rig: &Rig, assignor: Option<&str>) -> RunningApp {
    let config = assignor
        .into_iter()
        .fold(rig.kafka.config(), |config, it| config.set("partition.assignment.strategy", it));
    rig.start_with(config, rig.listener().handler(scripted)).await
}

/// Java is on its defaults. The member that joins first leads the group, and so runs the assignor.
async fn share(assignor: Option<&str>, java_leads: bool) {
    let rig = Rig::new(PARTITIONS);
    let (java, app) = if java_leads {
        let java = java_member(&rig);
        wait::equal("the group", "Stable", || rig.kafka.describe_group(&rig.group).group_state.to_string());
        (java, our_member(&rig, assignor).await)
    } else {
        let app = our_member(&rig, assignor).await;
        (java_member(&rig), app)
    };
    holds(&app, 2).await;
    for partition in 0..PARTITIONS {
        rig.kafka.write(&rig.topic, partition, [Record::new(partition.to_string())]);
    }
    let handled = || {
        let mut all = [java.stdout(), rig.probe.calls()].concat();
        all.sort();
        all
    };
    wait::equal_async("the records handled", ["0", "1", "2", "3"], handled).await;
    assert_eq!(rig.probe.calls().len(), 2);
    assert_eq!(
        &*rig.kafka.describe_group(&rig.group).protocol_data,
        assignor.unwrap_or("cooperative-sticky")
    );
}

#[tokio::test]
async fn on_our_defaults_with_java_leading() {
    share(None, true).await;
}

#[tokio::test]
async fn on_our_defaults_with_us_leading() {
    share(None, false).await;
}

#[tokio::test]
async fn with_the_range_assignor() {
    share(Some("range"), true).await;
}
