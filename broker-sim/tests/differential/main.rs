//! Sends the same requests to broker-sim and to Apache Kafka, and compares the replies.
//!
//! Each script runs at the oldest and the newest version of its API that broker-sim serves, or with
//! `EVERY_VERSION` set, at all of them. `docs/contributing.md` has the commands.

mod compare;
mod run;
mod scripts;
mod side;
mod transcript;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use kafka_protocol::messages::ApiKey;
use parking_lot::RwLock;

use crate::run::Run;
use crate::side::{Side, Versions};
use crate::transcript::Transcript;

/// The scripts share one Apache Kafka. One that kills its brokers has it alone.
static KAFKA: RwLock<()> = RwLock::new(());

/// Requests that explore one API.
struct Script {
    name: &'static str,
    api: ApiKey,
    play: fn(&mut Run),
    /// It then runs at the newest version only, since Apache Kafka takes many seconds to fail over.
    kills_brokers: bool,
}

impl Script {
    fn compare(&self) {
        let broker_sim = Side::broker_sim();
        let served = broker_sim.versions();
        let versions = served.get(&(self.api as i16)).expect("broker-sim serves the script's API");
        let is_wanted = |version: &i16| {
            let older_is_wanted = version == versions.start() || env::var_os("EVERY_VERSION").is_some();
            version == versions.end() || older_is_wanted && !self.kills_brokers
        };
        let mut differences = BTreeMap::<_, Vec<i16>>::new();
        for version in versions.clone().filter(is_wanted) {
            let kafka = self.kafka_transcript(version, &served);
            let ours = self.play_on(&broker_sim, version, &served);
            for difference in compare::differences(&kafka, &ours) {
                differences.entry(difference).or_default().push(version);
            }
        }
        let report: String = differences
            .iter()
            .map(|(difference, versions)| format!("{difference}  at {versions:?}\n"))
            .collect();
        assert!(report.is_empty(), "the replies differ; whole ones are in {}\n{report}", output().display());
    }

    /// `KAFKA_TRANSCRIPTS` names the `kafka` folder of an earlier run's output, to stand in for Apache Kafka.
    fn kafka_transcript(&self, version: i16, served: &Versions) -> Transcript {
        if let Some(folder) = env::var_os("KAFKA_TRANSCRIPTS") {
            let path = Path::new(&folder).join(self.file_name(version));
            let text =
                fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
            return Transcript::parse(&text);
        }
        let _turn = if self.kills_brokers { (Some(KAFKA.write()), None) } else { (None, Some(KAFKA.read())) };
        self.play_on(&Side::kafka(), version, served)
    }

    fn play_on(&self, side: &Side, version: i16, served: &Versions) -> Transcript {
        let mut run = Run::new(side, self.api, version, served);
        (self.play)(&mut run);
        let transcript = run.finish();
        let folder = output().join(side.name());
        fs::create_dir_all(&folder).expect("the target folder is writable");
        fs::write(folder.join(self.file_name(version)), transcript.to_string()).expect("so are its files");
        transcript
    }

    fn file_name(&self, version: i16) -> String {
        format!("{}-v{version}.txt", self.name)
    }
}

fn output() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("differential")
}

#[test]
fn every_served_api_has_a_script() {
    let has_script =
        |key: &i16| scripts::ALL.iter().any(|script| script.api as i16 == *key && !script.kills_brokers);
    let served = Side::broker_sim().versions();
    let missing: Vec<_> = served.into_keys().filter(|key| !has_script(key)).map(ApiKey::try_from).collect();
    assert!(missing.is_empty(), "no script explores {missing:?}");
}
