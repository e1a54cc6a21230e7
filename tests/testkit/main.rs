//! The test kit, used as a service's own tests would use it.

mod attribute;
mod faults;
mod leaks;
mod output;
mod settling;
mod stuck;
mod watching;

use std::process::Command;
use std::sync::Arc;

use kafka_listen::prelude::*;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

/// What handlers have got, in order.
#[derive(Clone, Default)]
struct Seen(Arc<Mutex<Vec<String>>>);

impl Seen {
    fn push(&self, value: impl Into<String>) {
        self.0.lock().push(value.into());
    }

    fn all(&self) -> Vec<String> {
        self.0.lock().clone()
    }
}

/// Holds handlers back until it is opened.
#[derive(Clone)]
struct Gate(Arc<Semaphore>);

impl Gate {
    fn open(&self) {
        self.0.close();
    }

    async fn pass(&self) {
        self.0.acquire().await.unwrap_err();
    }
}

/// An app whose listeners may take a [`Seen`] and a [`Gate`].
async fn start(config: KafkaConfig, listeners: Vec<Listener>) -> (RunningApp, Seen, Gate) {
    let (seen, gate) = (Seen::default(), Gate(Arc::new(Semaphore::new(0))));
    let app = KafkaApp::new(config).state(seen.clone()).state(gate.clone()).listeners(listeners);
    (app.start().await.unwrap(), seen, gate)
}

#[kafka_listener(topic = "in", group = "g")]
async fn note(value: String, State(seen): State<Seen>) {
    seen.push(value);
}

/// Asks again and again until `settled` gives up with all of `parts` in its message. It must never succeed.
async fn assert_stuck(kafka: &TestKafka, parts: &[&str]) {
    let (impatient, started) =
        (kafka.with_timeout(std::time::Duration::from_millis(20)), std::time::Instant::now());
    loop {
        let message = impatient.settled().await.expect_err("it settled early").to_string();
        if parts.iter().all(|part| message.contains(part)) {
            return;
        }
        assert!(started.elapsed().as_secs() < 60, "{parts:?} are not all in: {message}");
    }
}

/// A command that runs one ignored test of this suite in a process of its own, after `setup` in its shell.
fn in_its_own_process(setup: &str, test: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", &format!("{setup}; exec \"$@\""), "sh"]).arg(std::env::current_exe().unwrap());
    command.args(["--ignored", "--exact", "--nocapture", test]);
    command
}
