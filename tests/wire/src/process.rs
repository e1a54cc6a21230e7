//! A child process that a test watches, and that does not outlive it.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;

use crate::wait;

type Lines = Arc<Mutex<Vec<String>>>;

/// A running program whose output is gathered. Dropping it kills it.
#[derive(Debug)]
pub struct Process {
    name: String,
    child: Child,
    stdout: Lines,
    stderr: Lines,
    readers: Vec<JoinHandle<()>>,
}

impl Process {
    /// Starts a program with its input open for [`Process::type_line`].
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let name = format!("{command:?}");
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("could not start {name}: {error}"));
        let (stdout, stderr) = (Lines::default(), Lines::default());
        let readers = vec![
            gather(child.stdout.take().expect("piped above"), stdout.clone()),
            gather(child.stderr.take().expect("piped above"), stderr.clone()),
        ];
        Self { name, child, stdout, stderr, readers }
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Writes a line to its input.
    pub fn type_line(&mut self, line: &str) {
        let input = self.child.stdin.as_mut().expect("the input is still open");
        writeln!(input, "{line}").expect("the program reads its input");
    }

    /// The lines of its standard output so far.
    pub fn stdout(&self) -> Vec<String> {
        self.stdout.lock().clone()
    }

    /// The lines of its standard error so far.
    pub fn stderr(&self) -> Vec<String> {
        self.stderr.lock().clone()
    }

    /// How it ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the child is ours")
    }

    /// Closes its input, and waits for it to end and for all of its output.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        drop(self.child.stdin.take());
        let status = wait::ok(&format!("{} to end", self.name), || self.status().ok_or("it still runs"));
        self.readers.drain(..).for_each(|reader| reader.join().expect("gathering lines does not panic"));
        status
    }

    /// [`Process::wait`] for success; returns its standard output.
    #[track_caller]
    pub fn succeed(mut self) -> String {
        let status = self.wait();
        assert!(status.success(), "{} ended with {status}", self.name);
        self.stdout().join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only for a child that is gone already.
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("The output of {} ends with:", self.name);
            for lines in [self.stdout(), self.stderr()] {
                eprintln!("{}", lines[lines.len().saturating_sub(30)..].join("\n"));
            }
        }
    }
}

fn gather(pipe: impl Read + Send + 'static, lines: Lines) -> JoinHandle<()> {
    std::thread::spawn(move || {
        for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
            lines.lock().push(String::from_utf8_lossy(&line).into_owned());
        }
    })
}
