//! Three brokers that a test may kill: broker-sim's, or those of the Apache Kafka that the test runs under.

use std::process::Command;
use std::time::Duration;

use broker_sim::Cluster;
use parking_lot::{Mutex, MutexGuard};
use support::{Kafka, tools, wait};

const BROKERS: i32 = 3;

/// Tests take turns on Apache Kafka, because they share it.
static APACHE_KAFKA: Mutex<()> = Mutex::new(());

pub struct Brokers {
    pub kafka: Kafka,
    /// The folder of the Apache Kafka cluster.
    apache: Option<(String, MutexGuard<'static, ()>)>,
    dead: Option<i32>,
}

impl Brokers {
    pub fn start() -> Self {
        match std::env::var("APACHE_KAFKA_DIR") {
            Ok(folder) => {
                let apache = Some((folder, APACHE_KAFKA.lock()));
                Self { kafka: Kafka::start(), apache, dead: None }
            }
            Err(_) => Self::simulate(),
        }
    }

    /// broker-sim's, whatever the test runs under.
    pub fn simulate() -> Self {
        let builder = Cluster::builder()
            .brokers(3)
            .config("group.min.session.timeout.ms", "1000")
            .config("transaction.abort.timed.out.transaction.cleanup.interval.ms", "200");
        Self { kafka: Kafka::embedded(builder.start().expect("broker-sim starts")), apache: None, dead: None }
    }

    /// The shortest that the brokers allow and that a busy machine can keep to.
    pub fn session_timeout(&self) -> Duration {
        Duration::from_secs(if self.apache.is_some() { 6 } else { 3 })
    }

    /// broker-sim's faults, which Apache Kafka has no match for.
    pub fn simulated(&self) -> Option<&Cluster> {
        self.apache.is_none().then(|| self.kafka.cluster())
    }

    /// Kills a broker, once the last one to die is back in every ISR of `topic`.
    pub fn kill_one(&mut self, topic: &str, dice: &mut fastrand::Rng) {
        self.revive();
        wait::until("every replica to be in sync", || {
            let partitions = self.kafka.describe_topic(topic).expect("the topic exists").partitions;
            partitions.iter().all(|partition| partition.isr_nodes.len() == partition.replica_nodes.len())
        });
        let id = dice.i32(0..BROKERS);
        match self.simulated() {
            Some(cluster) => cluster.kill(id).expect("the broker runs"),
            None => self.run_script("kill", id),
        }
        self.dead = Some(id);
    }

    /// Restarts the dead broker, if there is one.
    pub fn revive(&mut self) {
        let Some(id) = self.dead.take() else { return };
        match self.simulated() {
            Some(cluster) => cluster.restart(id).expect("the broker restarts"),
            None => self.run_script("restart", id),
        }
    }

    fn run_script(&self, command: &str, id: i32) {
        let (folder, _) = self.apache.as_ref().expect("this is Apache Kafka");
        // The script has its own deadline, which allows for a JVM that starts slowly.
        let status = Command::new(tools::SCRIPT).args([command, folder, &id.to_string()]).status();
        assert!(status.expect("the script runs").success(), "could not {command} broker {id}");
    }
}
