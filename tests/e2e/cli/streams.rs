//! Standard output, standard error and the exit status.

use std::fs::File;
use std::io::Read;
use std::os::fd::{FromRawFd, OwnedFd};
use std::process::{Command, Stdio};
use std::ptr::null_mut;

use support::shell::finish;
use support::{Record, shell, unique};
use tokio::net::TcpSocket;

use super::{numbers, start};

fn closed_pipe() -> Option<Stdio> {
    Some(std::io::pipe().unwrap().1.into())
}

/// What a command that succeeds shows on a terminal.
fn on_a_terminal(mut command: Command) -> String {
    let (mut ours, mut theirs) = (0, 0);
    // SAFETY: it writes two new descriptors, which nothing else owns.
    let (mut screen, terminal) = unsafe {
        assert_eq!(libc::openpty(&raw mut ours, &raw mut theirs, null_mut(), null_mut(), null_mut()), 0);
        // Or the programs of other tests would inherit them, and hold the terminal open.
        for descriptor in [ours, theirs] {
            libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
        }
        (File::from_raw_fd(ours), OwnedFd::from_raw_fd(theirs))
    };
    let watcher = std::thread::spawn(move || {
        let mut shown = Vec::new();
        // Linux ends it with an error.
        _ = screen.read_to_end(&mut shown);
        shown
    });
    let outcome = finish(&mut command, Some(terminal.into()));
    drop(command);
    assert!(outcome.status.success(), "{outcome:?}");
    String::from_utf8(watcher.join().unwrap()).unwrap().replace("\r\n", "\n") + &outcome.stderr
}

#[test]
fn escape_codes_reach_a_pipe_and_never_a_terminal() {
    const CODES: &str = "\x1b]0;title\x07\u{9b}2J\r";
    let (kafka, shell) = start();
    let (topic, group) = (kafka.topic("loud", 1), unique(CODES));
    let value = [CODES.as_bytes(), b"\x9b\xff"].concat();
    let record = Record::new(&value).with_key(CODES).with_header(CODES, CODES);
    let names = ["original-consumer-group", "exception-message", "exception-stacktrace"];
    kafka.write(
        &topic,
        0,
        [names.iter().fold(record, |it, name| it.with_header(&format!("kafka_dlt-{name}"), CODES))],
    );
    kafka.commit(&group, &topic, 0, 0, "");

    let consume = format!("consume --topic {topic} --from-beginning --max-messages 1");
    assert_eq!(shell.run(&consume).stdout, [&value[..], b"\n"].concat());
    assert!(shell.ok("groups --list").contains(&group));
    for line in [
        format!("{consume} --property print.key=true --property print.headers=true"),
        format!("{consume} --json"),
        "groups --list".to_owned(),
        format!("groups --describe --group {group}"),
        format!("groups --describe --group {group} --json"),
        format!("dlt list --topic {topic}"),
        format!("dlt show --topic {topic}"),
        format!("dlt replay --topic {topic} --to {}", kafka.topic("quiet", 1)),
        format!("groups --delete --group {group}"),
    ] {
        let shown = on_a_terminal(shell.command(&line));
        let is_plain = !shown.contains(|c: char| c.is_control() && c != '\n' && c != '\t');
        assert!(is_plain && shown.contains(r"\u001b]0;title\u0007\u009b2J"), "{line:?}: {shown:?}");
    }
    shell.run(&format!("groups --describe --group {group}")).fails(r"group `\u001b]0;title");
}

#[test]
fn a_closed_pipe_is_no_error_and_a_group_does_not_commit_what_it_missed() {
    let (kafka, shell) = start();
    let (topic, group) = (kafka.topic("piped", 1), unique("piped"));
    kafka.write(&topic, 0, numbers(0..10));
    let consume = format!("consume --topic {topic} --from-beginning --group {group}");
    for line in ["--help", "brokers", "topics --describe", &format!("dlt list --topic {topic}"), &consume] {
        let outcome = finish(&mut shell.command(line), closed_pipe());
        assert!(outcome.status.success() && !outcome.stderr.contains("error"), "{line}: {outcome:?}");
    }
    if cfg!(target_os = "linux") {
        let full = File::options().write(true).open("/dev/full").unwrap();
        finish(&mut shell.command(&consume), Some(full.into())).fails("cannot write to standard output");
    }
    assert_eq!(shell.rows(&format!("{consume} --exit-at-end")), numbers(0..10));
}

#[test]
fn a_cluster_that_is_not_there_is_named() {
    // Bound and not listening, so that neither a listener nor a connection can be given its port.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    let shell = shell!(&address);
    for line in ["brokers", "produce --topic t", "consume --topic t", "dlt list"] {
        assert_eq!(
            shell.run(line).fails(&format!("cannot reach Kafka at {address}: connection refused")),
            ""
        );
    }
}

#[test]
fn a_wrong_option_says_what_to_use() {
    let shell = shell!("127.0.0.1:1");
    let run = |line: &str| finish(&mut shell.bare(line), None);
    for command in ["topics --list", "topics --create", "consume", "groups --list", ""] {
        run(&format!("{command} --zookeeper localhost:2181")).fails("use --bootstrap-server");
    }
    run("topics --list").fails("give --bootstrap-server");
    run("topics --list --bootstrap-server host:port").fails("takes `host:port` addresses");
    shell.run("topics --list --command-config none.properties").fails("none.properties");
    shell.run("topics --list --command-property security.protocl=ssl").fails("security.protocol");
    shell.run("topics --list --delete --topic t").fails("cannot be used with");
    shell.run("groups --describe --group g --to-earliest --execute").fails("cannot be used with");
    shell.run("groups --reset-offsets --group g --all-topics").fails("--to-earliest");
    shell.run("dlt replay --execute").fails("--topic");
}

#[test]
fn the_cluster_is_found_as_a_service_finds_it() {
    let (kafka, shell) = start();
    let (servers, expected) = (kafka.bootstrap_servers(), shell.ok("brokers"));
    assert_eq!(finish(shell.bare("brokers").env("KAFKA_BOOTSTRAP_SERVERS", servers), None).ok(), expected);
    shell.file("client.properties", format!("bootstrap.servers={servers}"));
    assert_eq!(finish(&mut shell.bare("brokers --command-config client.properties"), None).ok(), expected);
    shell.file("kafka.toml", format!("bootstrap.servers = '{servers}'"));
    assert_eq!(finish(&mut shell.bare("brokers"), None).ok(), expected);
}
