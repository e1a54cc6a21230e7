//! Nothing is left behind: by many tests at once, or by a listener's failures.

#![cfg(target_os = "linux")]

use std::fs;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use anyhow::Result;
use kafka_listen::prelude::*;
use support::wait;

use crate::{Seen, in_its_own_process, note, start};

const TESTS: usize = 200;

static STARTED: AtomicUsize = AtomicUsize::new(0);

/// All use the same names. Some shut their app down, some drop it, some leave it running, and some panic.
#[kafka_listen::test(brokers = 3, topics = ["in"], timeout = "2m")]
#[ignore = "the next test runs it"]
async fn one_of_many(kafka: TestKafka) -> Result<()> {
    let number = STARTED.fetch_add(1, SeqCst);
    let (app, seen, _) = start(kafka.config(), listeners![note]).await;
    app.template().send("in", Text(number));
    kafka.settled().await?;
    assert_eq!(seen.all(), [number.to_string()]);
    match number % 4 {
        0 => app.shutdown().await?,
        1 => drop(app),
        2 => drop(tokio::spawn(app.run_until(std::future::pending::<()>()))),
        _ => std::panic::resume_unwind(Box::new(OnPurpose)),
    }
    Ok(())
}

struct OnPurpose;

/// The threads, the open files and sockets, and the temporary files of this process.
fn in_use() -> [usize; 3] {
    let folders = ["/proc/self/task".into(), "/proc/self/fd".into(), std::env::temp_dir()];
    folders.map(|folder| fs::read_dir(folder).unwrap().count())
}

#[test]
#[ignore = "the next test runs it"]
fn all_at_once() {
    // tokio opens a pair of sockets for signals, once for the whole process.
    drop(tokio::runtime::Builder::new_current_thread().enable_all().build());
    let before = in_use();
    let tests: Vec<_> = (0..TESTS).map(|_| std::thread::spawn(|| catch_unwind(one_of_many))).collect();
    for test in tests {
        match test.join().unwrap() {
            Ok(result) => result.unwrap(),
            Err(panic) => assert!(panic.is::<OnPurpose>()),
        }
    }
    let [_, files, temporary] = in_use();
    assert_eq!([STARTED.load(SeqCst), files, temporary], [TESTS, before[1], before[2]]);
    // A thread that has done its last work takes a moment to be gone.
    wait::until("the threads to end", || in_use() == before);
}

#[test]
fn two_hundred_tests_at_once_fit_in_1024_files_and_leak_nothing() {
    let temporary = tempfile::tempdir().unwrap();
    let mut tests = in_its_own_process("ulimit -n 1024", "leaks::all_at_once");
    let output = tests.env("TMPDIR", temporary.path()).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(said.contains("1 passed") && !said.contains("outlives"), "{said}");
}

/// An error that can be seen to have been dropped.
#[derive(Debug)]
struct Traced {
    _alive: Arc<()>,
}

impl std::fmt::Display for Traced {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("traced")
    }
}

impl std::error::Error for Traced {}

#[kafka_listener(topic = "in", group = "g")]
async fn fail_once(
    Attempt(attempt): Attempt,
    State(alive): State<Weak<()>>,
    State(seen): State<Seen>,
) -> Result<(), Traced> {
    seen.push("call");
    if attempt == 1 { Err(Traced { _alive: alive.upgrade().unwrap() }) } else { Ok(()) }
}

#[kafka_listen::test(topics = ["in"], max_retry_delay = "0ms")]
async fn a_failure_between_two_health_reports_is_not_kept(kafka: TestKafka) -> Result<()> {
    let (alive, seen) = (Arc::new(()), Seen::default());
    let app = KafkaApp::new(kafka.config()).state(Arc::downgrade(&alive)).state(seen.clone());
    let app = app.listeners(listeners![fail_once]).start().await?;
    app.template().send("in", "a");
    // Not `settled()`, whose own look at the failures would clear them.
    kafka.wait_until("the retry", || seen.all().len() == 2).await?;
    Ok(kafka.wait_until("the error to be dropped", || Arc::strong_count(&alive) == 1).await?)
}

/// How many threads of this process have this name.
fn threads(name: &str) -> usize {
    let names =
        fs::read_dir("/proc/self/task").unwrap().map(|task| fs::read_to_string(task?.path().join("comm")));
    names.flatten().filter(|found| found.trim_end() == name).count()
}

#[kafka_listen::test(topics = ["in", "out"])]
#[ignore = "the next test runs it"]
async fn refused_producer(kafka: TestKafka) -> Result<()> {
    // Each librdkafka client has one such thread.
    let clients = || threads("rdk:main");
    // Under the kit's own defaults, an app connects its producer at the start.
    let (app, ..) = start(KafkaConfig::new(kafka.bootstrap_servers()), listeners![note]).await;
    let without_a_producer = clients();
    assert_eq!([threads("kafka-reports"), threads("kafka-callbacks")], [0, 0]);

    kafka.cluster().fail_next("InitProducerId", 100, "CLUSTER_AUTHORIZATION_FAILED")?;
    let error = app.template().send("out", "refused").await.unwrap_err();
    assert!(error.to_string().contains("authorization"), "{error}");
    wait::equal_async("the clients", without_a_producer, clients).await;
    assert_eq!(kafka.cluster().pending_request_faults(), 99);

    kafka.cluster().clear_request_faults();
    app.template().send("out", "allowed").await?;
    assert_eq!(clients(), without_a_producer + 1);

    let _eager = start(kafka.config(), Vec::new()).await;
    wait::equal_async("the producers", 2, || threads("kafka-reports")).await;
    Ok(())
}

#[test]
fn an_app_has_no_producer_before_its_first_send_nor_after_a_refusal() {
    let output = in_its_own_process("true", "leaks::refused_producer").output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(said.contains("1 passed"), "{said}");
}
