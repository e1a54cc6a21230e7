//! The `broker-sim` binary, as a shell uses it.

use std::path::Path;
use std::process::{Command, Stdio};

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::{JoinGroupRequest, SaslAuthenticateRequest, SaslHandshakeRequest};
use wire::{Client, Connection, Process, Record, text, wait};

use super::acls::produce;
use super::create_with_defaults;

fn binary() -> Command {
    Command::new(env!("CARGO_BIN_EXE_broker-sim"))
}

struct Running {
    process: Process,
    client: Client,
    control: String,
}

impl Running {
    /// `folder` is its working folder, and holds its temporary files too.
    fn start(folder: &Path, args: &str) -> Self {
        let mut command = binary();
        command
            .current_dir(folder)
            .env("TMPDIR", folder)
            .args(["start", "--port", "0"])
            .args(args.split_whitespace());
        let process = Process::spawn(&mut command);
        let [servers, control] =
            wait::ok("two lines of output", || <[String; 2]>::try_from(process.stdout()));
        let client = Client::new(servers.strip_prefix("bootstrap.servers=").unwrap());
        Running { process, client, control: control.strip_prefix("control=").unwrap().to_owned() }
    }

    fn command(&self, args: &str) -> Command {
        let mut command = binary();
        command.args(args.split(' ')).args(["--control", &self.control]);
        command
    }

    /// The output, with each run of spaces as one.
    #[track_caller]
    fn run(&self, args: &str) -> String {
        let output = Process::spawn(&mut self.command(args)).succeed();
        output.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
    }

    fn stop_with(mut self, signal: &str) -> Process {
        assert!(
            Command::new("kill").args([signal, &self.process.id().to_string()]).status().unwrap().success()
        );
        assert!(self.process.wait().success());
        self.process
    }
}

#[track_caller]
fn failure(command: &mut Command) -> String {
    let mut process = Process::spawn(command);
    assert!(matches!(process.wait().code(), Some(1 | 2)));
    assert_eq!(process.stdout(), [""; 0]);
    process.stderr().join("\n")
}

#[test]
fn data_outlives_a_clean_stop_by_either_signal() {
    let folder = tempfile::tempdir().unwrap();
    let running = Running::start(folder.path(), "--brokers 2 --config num.partitions=3");
    create_with_defaults(&running.client, "orders");
    running.client.write("orders", 2, ["a"]);
    assert_eq!(running.stop_with("-INT").stdout().len(), 2);
    assert!(folder.path().join("broker-sim-data/broker-1/orders-2").is_dir());

    let running = Running::start(folder.path(), "");
    assert_eq!(running.client.brokers(), [0, 1]);
    assert_eq!(running.client.read("orders")[0].text(), "a");
    let second = failure(binary().current_dir(folder.path()).args(["start", "--port", "0"]));
    assert!(second.contains("broker-sim-data"), "{second}");
    running.stop_with("-TERM");
}

#[test]
fn an_ephemeral_cluster_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let running = Running::start(folder.path(), "--ephemeral");
    running.client.create_topic("orders", 1, 1, &[]);
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    running.stop_with("-TERM");
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn the_keys_that_are_passed_over_take_one_log_line() {
    let folder = tempfile::tempdir().unwrap();
    for id in [5, 6] {
        let text = format!(
            "broker.id={id}\nnum.io.threads=8\nzookeeper.connect=localhost:2181\nssl.key.password=hush"
        );
        std::fs::write(folder.path().join(format!("{id}.properties")), text).unwrap();
    }
    let running = Running::start(folder.path(), "--ephemeral 5.properties 6.properties");
    assert_eq!(running.client.brokers(), [5, 6]);
    let log = running.stop_with("-TERM").stderr();
    let lines: Vec<_> = log.iter().filter(|line| line.contains("passing over")).collect();
    assert!(
        matches!(lines[..], [line] if line.ends_with("num.io.threads, ssl.key.password, zookeeper.connect")),
        "{log:?}"
    );
}

#[test]
fn a_start_that_cannot_work_says_why() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    for (args, word) in [
        (format!("--port {port}"), format!("127.0.0.1:{port}")),
        (format!("--port 0 --control-port {port}"), format!("127.0.0.1:{port}")),
        ("--port 0 --brokers 0".into(), "not 0".into()),
        ("--port 0 --config num.partitions".into(), "KEY=VALUE".into()),
        ("--port 0 --config authorizer.class.name=Mine".into(), "authorizer.class.name".into()),
        ("--port 0 missing.properties".into(), "missing.properties".into()),
        ("--port 0 --data-dir here".into(), "--ephemeral".into()),
    ] {
        let message = failure(binary().args(["start", "--ephemeral"]).args(args.split(' ')));
        assert!(message.contains(&word), "{args}: {message}");
    }
}

#[test]
fn faults_show_in_the_status() {
    let folder = tempfile::tempdir().unwrap();
    let running = Running::start(folder.path(), "--ephemeral --brokers 3");
    running.run("create-topic orders 1 3");
    running.client.write("orders", 0, ["a", "b"]);
    assert_eq!(running.run("kill 0"), "");
    running.run("latency 2 1ms");
    running.run("wait-partition orders 0 --leader 1 --high-watermark 2");

    let status = running.run("status");
    for line in ["- down -", "- running latency 1ms", "\norders 0 1 1 0,1,2 1,2 0 2"] {
        assert!(status.contains(line), "{status}");
    }
    assert!(failure(&mut running.command("wait-topic orders --in-sync --timeout 10ms")).contains("10ms"));
    assert!(failure(&mut running.command("kill 0")).contains("broker 0 is not running"));

    running.run("restart 0");
    running.run("wait-topic orders --in-sync");
    assert!(running.run("replica orders 0 0").contains("\n0 follower "));
    let json: serde_json::Value = serde_json::from_str(&running.run("partition orders 0 --json")).unwrap();
    assert_eq!(json["isr"], serde_json::json!([1, 2, 0]));

    let mut status = running.command("status");
    running.stop_with("-TERM");
    assert!(failure(&mut status).contains("--control"));
}

#[test]
fn what_clients_wrote_cannot_drive_the_terminal() {
    const CODES: &str = "\u{1b}[2J\u{9b}\r\n\u{202e}";
    const SPELT: &str = r"\u001b[2J\u009b\u000d\u000a\u202e";
    let is_harmless = |output: &str| !output.contains(['\u{1b}', '\u{9b}', '\r', '\u{202e}']);
    let folder = tempfile::tempdir().unwrap();
    let running = Running::start(folder.path(), "--ephemeral --log-level trace");
    running.run("create-topic orders 1 1");
    running.client.write("orders", 0, [Record::new(CODES).with_key(CODES).with_header(CODES, CODES)]);
    let join = JoinGroupRequest::default()
        .with_group_id(text(CODES))
        .with_session_timeout_ms(60_000)
        .with_protocol_type(text(CODES))
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name(text(CODES))]);
    let member = wait::ok("a member id", || {
        let reply = running.client.coordinator(CODES).call(0, &join).unwrap();
        if reply.error_code == 0 { Ok(reply.member_id) } else { Err(reply.error_code) }
    });

    assert_eq!(running.run("records orders").matches(SPELT).count(), 4);
    assert!(running.run(&format!("group {CODES}")).contains(member.as_str()));
    for args in
        ["records orders", "records orders --json", "groups", "groups --json", &format!("group {CODES}")]
    {
        let output = running.run(args);
        assert!(output.contains(r"\u001b[2J") && is_harmless(&output), "{output:?}");
    }
    running.run(&format!("evict-member {CODES} {member}"));
    running.run(&format!("wait-group {CODES} --members 0"));
    assert!(is_harmless(&failure(&mut running.command(&format!("topic {CODES}")))));
    assert!(is_harmless(&running.stop_with("-TERM").stderr().concat()));
}

#[test]
fn acls_are_added_listed_and_taken_back() {
    let folder = tempfile::tempdir().unwrap();
    let running = Running::start(folder.path(), "--ephemeral --enforce-acls");
    running.run("create-topic orders 1 1");
    let leader = &mut Connection::open(running.client.bootstrap_servers()).unwrap();
    running.run("allow ANONYMOUS write --topic ord --prefixed");
    running.run("deny * all --topic orders --host 127.0.0.1");
    assert!(produce(leader, "orders").is_some());
    let listed = running.run("acls");
    for row in
        ["Allow User:ANONYMOUS * Write Topic Prefixed ord", "Deny User:* 127.0.0.1 All Topic Literal orders"]
    {
        assert!(listed.contains(row), "{listed}");
    }
    running.run("deny * all --topic orders --host 127.0.0.1 --remove");
    assert_eq!(produce(leader, "orders"), None);

    assert!(failure(&mut running.command("allow alice read")).contains("exactly one of"));
    assert!(failure(&mut running.command("allow alice peek --cluster")).contains("DescribeConfigs"));
    let log = running.stop_with("-TERM").stderr().concat();
    assert!(log.contains(r#"denied Write on Topic("orders") to "User:ANONYMOUS""#), "{log}");
}

#[test]
fn users_log_in_with_what_the_commands_gave_them() {
    let folder = tempfile::tempdir().unwrap();
    let running = Running::start(folder.path(), "--ephemeral --user alice=a=b");
    let logs_in = |mechanism, message: String| {
        let mut broker = Connection::open(running.client.bootstrap_servers()).unwrap();
        broker.call(1, &SaslHandshakeRequest::default().with_mechanism(text(mechanism))).unwrap();
        let reply =
            broker.call(2, &SaslAuthenticateRequest::default().with_auth_bytes(message.into())).unwrap();
        reply.error_code == 0 && reply.auth_bytes.is_empty()
    };
    let plain = |user, password| logs_in("PLAIN", format!("\0{user}\0{password}"));
    assert_eq!([plain("alice", "a=b"), plain("bob", "new")], [true, false]);
    running.run("set-password bob new");
    running.run("remove-user alice");
    assert_eq!([plain("alice", "a=b"), plain("bob", "new")], [false, true]);
    let token = running.run("bearer-token carol 1h");
    assert!(logs_in("OAUTHBEARER", format!("n,,\x01auth=Bearer {token}\x01\x01")));
}

#[cfg(feature = "tls")]
#[test]
fn the_files_for_tls_are_printed() {
    let folder = tempfile::tempdir().unwrap();
    let process =
        Process::spawn(binary().current_dir(&folder).args(["start", "--port", "0", "--mutual-tls"]));
    let [authority, _, control] =
        wait::ok("three lines of output", || <[String; 3]>::try_from(process.stdout()));
    let args = ["client-certificate", "alice", "--control", control.strip_prefix("control=").unwrap()];
    let files = Process::spawn(binary().args(args)).succeed();
    assert_eq!((files.lines().next(), files.lines().count()), (Some(authority.as_str()), 4));
    for (_, path) in files.lines().map(|line| line.split_once('=').unwrap()) {
        assert!(Path::new(path).is_absolute(), "{path}");
        assert!(std::fs::read_to_string(path).unwrap().starts_with("-----BEGIN"), "{path}");
    }
}

#[cfg(not(feature = "tls"))]
#[test]
fn tls_names_the_feature_that_it_needs() {
    assert!(
        failure(binary().args(["start", "--ephemeral", "--port", "0", "--tls"])).contains("--features tls")
    );
}

#[test]
fn a_closed_pipe_is_not_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let running = Running::start(folder.path(), "--ephemeral");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let ended = running.command("status").stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((ended.status.code(), ended.stderr), (Some(0), Vec::new()));
}
