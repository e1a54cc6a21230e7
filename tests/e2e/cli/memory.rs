//! A command stays small whatever the backlog, both while nobody reads its output and while it prints.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use support::backlog::{JsonBacklog, MB, peak_bytes, steady_peak_bytes};
use support::wait;

use super::start;

const LIMIT_BYTES: usize = 150 * MB;

/// Fetches have grown to their full size when the records begin to swell two thousand times.
const SUDDEN_JSON: JsonBacklog =
    JsonBacklog { partitions: 3, value_bytes: 10_000, random_bytes: 15 * MB, json_bytes: 400 * MB };

/// One batch from each partition is already more than the limit.
const MANY_PARTITIONS: JsonBacklog =
    JsonBacklog { partitions: 200, value_bytes: 30_000, random_bytes: 0, json_bytes: 360 * MB };

struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// `command` prints its heading and a line for each record, and ends.
fn read_backlog(command: &str, heading_lines: usize, backlog: JsonBacklog) {
    let (kafka, shell) = start();
    let topic = kafka.topic("backlog", backlog.partitions);
    let records = backlog.write(&kafka, &topic) * backlog.partitions as usize;

    let mut child = KilledOnDrop(
        shell.command(&format!("{command} --topic {topic}")).stdout(Stdio::piped()).spawn().unwrap(),
    );
    let output = BufReader::new(child.0.stdout.take().unwrap());
    let blocked = steady_peak_bytes(child.0.id());

    let lines = std::thread::spawn(move || output.split(b'\n').count());
    let mut working = blocked;
    let status = wait::ok("the command to end", || {
        working = peak_bytes(child.0.id()).unwrap_or(working);
        child.0.try_wait().unwrap().ok_or("it still runs")
    });
    println!("`{command}` on {backlog:?}: {} MB while blocked, then {} MB", blocked / MB, working / MB);
    assert!(status.success(), "{status}");
    assert_eq!(lines.join().unwrap(), heading_lines + records);
    assert!(working < LIMIT_BYTES, "{working} bytes were resident");
    kafka.delete_topic(&topic);
}

#[test]
fn consume_stays_small_when_records_suddenly_compress_well() {
    read_backlog("consume --from-beginning --exit-at-end", 0, SUDDEN_JSON);
}

#[test]
fn consume_stays_small_on_many_partitions() {
    read_backlog("consume --from-beginning --exit-at-end", 0, MANY_PARTITIONS);
}

#[test]
fn a_scan_stays_small_on_many_partitions() {
    read_backlog("dlt list", 1, MANY_PARTITIONS);
}

#[test]
#[ignore = "a 2.4 GB backlog: cargo test --release --workspace --test e2e -- --ignored memory"]
fn consume_stays_small_on_gigabytes_of_json() {
    let backlog =
        JsonBacklog { partitions: 6, value_bytes: 1_000, random_bytes: 30 * MB, json_bytes: 2_400 * MB };
    for random_bytes in [0, backlog.random_bytes] {
        read_backlog("consume --from-beginning --exit-at-end", 0, JsonBacklog { random_bytes, ..backlog });
    }
}
