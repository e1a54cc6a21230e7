//! Runs the `kafka-listen` binary as a user would, from an empty folder and with no `KAFKA_*` variables.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::{Process, wait};

/// A [`Shell`](crate::shell::Shell) for the cluster at these addresses. Cargo tells only a test where the binary is.
#[macro_export]
macro_rules! shell {
    ($servers:expr) => {
        $crate::shell::Shell::new(env!("CARGO_BIN_EXE_kafka-listen-under-test"), $servers)
    };
}

/// Its methods take the arguments as one line, which is split at spaces.
pub struct Shell {
    binary: &'static str,
    servers: String,
    folder: TempDir,
}

#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Shell {
    pub fn new(binary: &'static str, servers: impl Into<String>) -> Self {
        Self { binary, servers: servers.into(), folder: TempDir::new().unwrap() }
    }

    /// Writes a file in the working folder.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::write(&path, content).unwrap();
        path
    }

    /// A command that is not told where the cluster is.
    pub fn bare(&self, line: &str) -> Command {
        let mut command = Command::new(self.binary);
        command.env_clear().current_dir(&self.folder).args(line.split(' ').filter(|word| !word.is_empty()));
        command
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = self.bare(line);
        command.args(["--bootstrap-server", &self.servers]);
        command
    }

    pub fn spawn(&self, line: &str) -> Process {
        Process::spawn(&mut self.command(line))
    }

    #[track_caller]
    pub fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Outcome {
        finish(self.command(line).stdin(File::open(self.file("input", input)).unwrap()), None)
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Outcome {
        self.feed(line, "")
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.run(line).ok()
    }

    /// The words of each line that has some.
    #[track_caller]
    pub fn rows(&self, line: &str) -> Vec<String> {
        let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        self.ok(line).lines().map(words).filter(|row| !row.is_empty()).collect()
    }

    /// Each line of what a command prints with `--json`.
    #[track_caller]
    pub fn json(&self, line: &str) -> Vec<Value> {
        self.ok(&format!("{line} --json")).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// Runs a command to its end. Its output goes to `stdout`, or else is returned.
#[track_caller]
pub fn finish(command: &mut Command, stdout: Option<Stdio>) -> Outcome {
    struct Killed(std::process::Child);
    impl Drop for Killed {
        fn drop(&mut self) {
            _ = self.0.kill();
        }
    }
    let files = [(); 2].map(|()| tempfile::tempfile().unwrap());
    let [out, errors] = files.each_ref().map(|file| Stdio::from(file.try_clone().unwrap()));
    let mut child = Killed(command.stdout(stdout.unwrap_or(out)).stderr(errors).spawn().unwrap());
    let status =
        wait::ok(&format!("{command:?} to end"), || child.0.try_wait().unwrap().ok_or("it still runs"));
    let [stdout, stderr] = files.map(|mut file| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map(|_| bytes).unwrap()
    });
    Outcome { status, stdout, stderr: String::from_utf8(stderr).expect("standard error is always text") }
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.status.success(), "{}: {}", self.status, self.stderr);
        String::from_utf8(self.stdout).unwrap()
    }

    /// Asserts that it failed, and said this on standard error. Returns its output.
    #[track_caller]
    pub fn fails(self, cause: &str) -> String {
        let stdout = String::from_utf8_lossy(&self.stdout).into_owned();
        let (is_failure, stderr) = (matches!(self.status.code(), Some(1 | 2)), self.stderr);
        assert!(
            is_failure && stderr.contains(cause),
            "{} and no {cause:?} in: {stderr}{stdout}",
            self.status
        );
        stdout
    }
}
