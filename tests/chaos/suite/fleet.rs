//! The service's processes, the topic that they read and the journal that they keep.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use chaos::check::{Tally, check};
use chaos::journal::{Event, Kind, Reader, Writer};
use chaos::{Handling, Order, Setup, key_at, value_at};
use support::{Kafka, Process, Record, unique, wait};
use tempfile::TempDir;
use wire::Committed;

/// Stands in the journal for the test itself.
const TEST: u16 = 0;

pub struct Fleet {
    pub setup: Setup,
    pub members: BTreeMap<u16, Process>,
    partitions: i32,
    /// Records written to each partition.
    written: i64,
    writer: Writer,
    reader: Reader,
    events: Vec<Event>,
    /// The member that was last given each partition, unless it has let go.
    holders: BTreeMap<i32, u16>,
    /// Members that have made a handler call lately.
    workers: BTreeSet<u16>,
    folder: TempDir,
}

impl Fleet {
    /// Creates the topic, and starts no member yet.
    pub fn new(kafka: &Kafka, partitions: i32, order: Order, handling: Handling) -> Self {
        Self::on(kafka, kafka.topic("work", partitions), partitions, order, handling)
    }

    /// For a topic that the caller creates. The fleet writes to, and waits for, its first `partitions` partitions.
    pub fn on(kafka: &Kafka, topic: String, partitions: i32, order: Order, handling: Handling) -> Self {
        let folder = TempDir::with_prefix("chaos.").expect("a temporary folder");
        let setup = Setup {
            servers: kafka.bootstrap_servers().to_owned(),
            topic,
            group: unique("service"),
            order,
            handling,
            pace: 2_000,
            properties: Vec::new(),
            folder: folder.path().to_owned(),
            member: TEST,
            seed: std::env::var("CHAOS_SEED").map_or(1, |seed| seed.parse().expect("CHAOS_SEED is a number")),
        };
        let (writer, reader) = (Writer::open(folder.path()), Reader::open(folder.path()));
        let (members, events, holders, workers) = Default::default();
        Self { setup, members, partitions, written: 0, writer, reader, events, holders, workers, folder }
    }

    /// Sets a client property for the members that start from now on.
    pub fn set(&mut self, property: &str, value: impl ToString) {
        self.setup.properties.push((property.to_owned(), value.to_string()));
    }

    /// Starts a member, and does not wait for it to join.
    pub fn start(&mut self) -> u16 {
        self.setup.member += 1;
        let setup = serde_json::to_string(&self.setup).expect("the setup is plain data");
        let process = Process::spawn(Command::new(env!("CARGO_BIN_EXE_chaos-service")).arg(setup));
        self.members.insert(self.setup.member, process);
        self.setup.member
    }

    /// Shuts a member down, and waits until it has gone.
    pub fn stop(&mut self, member: u16) {
        self.members.remove(&member).expect("the member runs").succeed();
        self.writer.note(member, Kind::Exited, 0, 0);
    }

    /// Sends a member SIGKILL.
    pub fn kill(&mut self, member: u16) {
        self.expect_no_deaths();
        drop(self.members.remove(&member));
        self.writer.note(member, Kind::Killed, 0, 0);
    }

    pub fn signal(&self, member: u16, signal: &str) {
        let command = format!("kill -{signal} {}", self.members[&member].id());
        Process::spawn(Command::new("sh").args(["-c", &command])).succeed();
    }

    /// Adds about `records` records, spread evenly over the partitions.
    fn write(&mut self, kafka: &Kafka, records: u64) {
        let each = records.div_ceil(self.partitions.unsigned_abs().into()).cast_signed();
        let (topic, offsets) = (&self.setup.topic, self.written..self.written + each);
        // Side by side, or the group would be through the first partition before the last was written.
        std::thread::scope(|threads| {
            for partition in 0..self.partitions {
                let record = move |offset| {
                    Record::new(value_at(partition, offset)).with_key(key_at(offset).to_string())
                };
                let records = offsets.clone().map(record);
                threads.spawn(move || kafka.write(topic, partition, records));
            }
        });
        self.written += each;
    }

    /// How many records lie past the group's commits.
    pub fn lag(&mut self, kafka: &Kafka) -> u64 {
        self.lags(kafka).iter().sum()
    }

    /// Writes a burst, and more if it must, until one of `members` is caught at work with records still ahead of it.
    pub fn make_busy(&mut self, kafka: &Kafka, members: &[u16], burst: u64) {
        self.follow_journal();
        self.workers.clear();
        self.write(kafka, burst);
        let mut top_up = burst / 4;
        wait::until(&format!("one of {members:?} to be busy"), || {
            self.follow_journal();
            let lags = self.lags(kafka);
            if lags.iter().all(|lag| *lag == 0) {
                self.write(kafka, top_up);
                top_up *= 2;
            }
            let is_at_work = |member| members.contains(member) && self.workers.contains(member);
            self.holders.iter().any(|(partition, member)| is_at_work(member) && lags[*partition as usize] > 0)
        });
    }

    /// Waits until the partitions are spread over all of `members`, and no others.
    pub fn await_holders(&mut self, members: &[u16]) {
        let expected = (self.partitions as usize, BTreeSet::from_iter(members.iter().copied()));
        wait::equal("the partitions held, and their holders", expected, || {
            self.follow_journal();
            (self.holders.len(), self.holders.values().copied().collect::<BTreeSet<u16>>())
        });
    }

    /// Adds an event of the test's own to the journal.
    pub fn note(&self, kind: Kind, partition: i32, offset: i64) {
        self.writer.note(TEST, kind, partition, offset);
    }

    /// Every event so far.
    pub fn journal(&mut self) -> &[Event] {
        self.follow_journal();
        &self.events
    }

    pub fn ids(&self) -> Vec<u16> {
        self.members.keys().copied().collect()
    }

    /// Lets the group finish the topic, and stops it.
    pub fn finish(&mut self, kafka: &Kafka) {
        wait::equal("the group's lag", 0, || self.lag(kafka));
        self.ids().into_iter().for_each(|member| self.stop(member));
        assert_eq!(self.lag(kafka), 0, "the commits went back");
    }

    /// Checks the journal of a finished run.
    pub fn check(&mut self, kafka: &Kafka) -> Tally {
        for letter in kafka.read(&format!("{}-dlt", self.setup.topic)) {
            let place =
                letter.text().split_once(':').and_then(|(p, offset)| p.parse().ok().zip(offset.parse().ok()));
            let (partition, offset) = place.expect("a dead letter keeps its value");
            self.note(Kind::DeadLetter, partition, offset);
        }

        self.follow_journal();
        let (tally, violations) = check(&self.events, self.setup.order, self.partitions, self.written);
        println!("{:?} {:?}, seed {}: {tally:?}", self.setup.order, self.setup.handling, self.setup.seed);
        let first: Vec<String> =
            violations.iter().take(10).map(|violation| format!("{violation:?}")).collect();
        assert!(
            violations.is_empty(),
            "{} violations, starting with:\n{}",
            violations.len(),
            first.join("\n")
        );
        tally
    }

    /// The lag of each partition. The commits that it finds go into the journal.
    fn lags(&mut self, kafka: &Kafka) -> Vec<u64> {
        self.expect_no_deaths();
        let mut lags = vec![self.written.unsigned_abs(); self.partitions as usize];
        for (partition, Committed { offset, .. }) in kafka.commits(&self.setup.group, &self.setup.topic) {
            self.note(Kind::Committed, partition, offset);
            lags[partition as usize] =
                (self.written - offset).try_into().expect("no commit passes the end of the log");
        }
        lags
    }

    fn follow_journal(&mut self) {
        self.expect_no_deaths();
        for event @ Event { member, kind, partition, .. } in self.reader.news() {
            match kind {
                Kind::Start => _ = self.workers.insert(member),
                Kind::Assigned => _ = self.holders.insert(partition, member),
                Kind::Revoked => self.holders.retain(|held, holder| (*held, *holder) != (partition, member)),
                _ => {}
            }
            self.events.push(event);
        }
    }

    fn expect_no_deaths(&mut self) {
        for (member, process) in &mut self.members {
            assert_eq!(process.status(), None, "member {member} ended by itself");
        }
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.folder.disable_cleanup(true);
            eprintln!(
                "The journal and logs of seed {} are in {}",
                self.setup.seed,
                self.folder.path().display()
            );
        }
    }
}
