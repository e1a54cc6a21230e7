//! What a cluster takes from its process. Each test has a process of its own, and counts through `/proc`.
#![cfg(target_os = "linux")]

use std::process::Command;

use super::*;

/// Runs the calling test again, alone and under a limit of 1,024 open files, and there runs `test`.
fn in_own_process(test: impl FnOnce()) {
    const MARK: &str = "BROKER_SIM_TEST_IS_ALONE";
    if std::env::var_os(MARK).is_some() {
        return test();
    }
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -n 1024 && exec "$@""#, "sh"]).arg(std::env::current_exe().unwrap());
    let output =
        command.args(["--exact", std::thread::current().name().unwrap()]).env(MARK, "").output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
}

fn count(folder: &str) -> usize {
    std::fs::read_dir(folder).unwrap().count()
}

#[test]
fn dropping_a_cluster_frees_its_threads_files_and_ports() {
    in_own_process(|| {
        let held = || (count("/proc/self/task"), count("/proc/self/fd"));
        // tokio opens one pair of sockets for the whole process, the first time that it is used.
        drop(Rig::new());
        let before = held();

        let rig = Rig::new();
        rig.write(&["a"]);
        rig.client.commit("group", TOPIC, 0, 1, "");
        rig.restart(1).unwrap();
        rig.kill(2).unwrap();
        rig.slow_follower(1, Duration::MAX).unwrap();
        let parked = rig.send_and_park(0, "b");
        let (folder, brokers) = (rig.data_dir().to_owned(), rig.brokers());
        drop(rig);
        drop(parked);

        assert!(!folder.exists());
        for broker in brokers {
            std::net::TcpListener::bind(broker.address).unwrap();
        }
        // A thread that has been joined can stay listed for a moment.
        wait::until("no more threads and files than before", || held().0 <= before.0 && held().1 == before.1);
    });
}

#[test]
fn ten_thousand_partitions_work_under_1024_open_files() {
    const PARTITIONS: i32 = 10_000;
    in_own_process(|| {
        let rig = Rig::of(Cluster::builder().brokers(2).topic(TOPIC, PARTITIONS, 2));
        let mut request = produce(ALL, &Batch::new(["a"]));
        let data = request.topic_data[0].partition_data[0].clone();
        request.topic_data[0].partition_data =
            (0..PARTITIONS).map(|index| data.clone().with_index(index)).collect();
        let written = [0, 1].map(|broker| {
            let reply = rig.connect(broker).call(PRODUCE, &request).unwrap();
            reply.responses[0].partition_responses.iter().filter(|answer| answer.error_code == 0).count()
        });
        assert_eq!(written, [5000, 5000]);

        rig.kill(0).unwrap();
        let read = fetched(&rig.connect(1).call(FETCH, &fetch(0..PARTITIONS, 0)).unwrap()).unwrap();
        assert_eq!(read.len(), PARTITIONS as usize);
        rig.restart(0).unwrap();
        rig.wait_in_sync(wait::DEADLINE).unwrap();
    });
}
