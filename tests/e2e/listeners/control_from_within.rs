//! Controls that a listener's own hooks and handlers call. None may wait for its caller.

use std::sync::{Arc, OnceLock};

use tokio::sync::watch;

use super::*;

/// The drain timeout is longer than a test waits, so a control that waits for its caller fails the test.
fn patient(rig: &Rig) -> KafkaConfig {
    rig.kafka.config().set("drain_timeout", "1h")
}

/// Starts a listener that is built with access to its app's handle.
async fn start(rig: &Rig, build: impl FnOnce(Arc<OnceLock<AppHandle>>) -> Listener) -> RunningApp {
    let handle = Arc::new(OnceLock::new());
    let app = rig.start_with(patient(rig), build(Arc::clone(&handle))).await;
    handle.set(app.handle()).unwrap();
    app.handle().start(ID).await.unwrap();
    app
}

fn outcome(result: Result<(), Error>) -> String {
    result.map_or_else(|error| error.to_string(), |()| "ok".to_owned())
}

#[tokio::test]
async fn a_seek_in_the_assignment_hook_decides_the_first_record() {
    for all in [false, true] {
        let rig = Rig::new(1);
        rig.write(&["0", "1", "2"]);
        let (probe, handles) = (rig.probe.clone(), watch::Sender::new(None::<AppHandle>));
        let handle = handles.subscribe();
        let hook = move |partitions: Vec<TopicPartition>| {
            let (probe, mut handle) = (probe.clone(), handle.clone());
            async move {
                let handle = handle.wait_for(Option::is_some).await.unwrap().clone().unwrap();
                probe.note(outcome(match all {
                    true => handle.seek_all(ID, 2).await,
                    false => handle.seek(ID, &partitions[0].topic, 0, 2).await,
                }));
            }
        };
        let app = rig.start_with(patient(&rig), rig.listener().handler(scripted).on_assigned(hook)).await;
        handles.send_replace(Some(app.handle()));
        rig.probe.sees(&["ok", "2"]).await;
        rig.commits(3).await;
    }
}

#[tokio::test]
async fn a_seek_in_the_revocation_hook_is_where_the_next_owner_starts() {
    let rig = Rig::new(1);
    rig.write(&["0", "1"]);
    let eager = || rig.listener().property("partition.assignment.strategy", "range");
    let probe = rig.probe.clone();
    let _first = start(&rig, |handle| {
        eager().auto_start(false).handler(scripted).on_revoked(move |_| {
            let (probe, handle) = (probe.clone(), handle.get().unwrap().clone());
            async move { probe.note(outcome(handle.seek_all(ID, 1).await)) }
        })
    })
    .await;
    rig.commits(2).await;
    let _second = rig.start(eager().handler(scripted)).await;
    rig.probe.sees(&["0", "1", "ok", "1"]).await;
}

#[tokio::test]
async fn a_handler_can_seek_skip_and_stop_its_own_listener() {
    let rig = Rig::new(1);
    rig.write(&["seek", "passed", "skip", "stop", "never"]);
    let topic = rig.topic.clone();
    let app = start(&rig, |handle| {
        rig.listener().auto_start(false).handler(async move |value: String, State(probe): State<Probe>| {
            let handle = handle.get().unwrap();
            probe.note(&value);
            match &*value {
                "seek" => probe.note(outcome(handle.seek(ID, &topic, 0, 2).await)),
                "skip" => {
                    handle.skip(ID, &topic, 0, 2).await.unwrap();
                    std::future::pending().await
                }
                _ => probe.note(outcome(handle.stop(ID).await)),
            }
        })
    })
    .await;
    rig.probe.sees(&["seek", "ok", "skip", "stop", "ok"]).await;
    rig.commits(4).await;
    wait::equal_async("the members", 0, || rig.kafka.describe_group(&rig.group).members.len()).await;
    assert_eq!(health(&app).state, ListenerState::Stopped);
}

#[tokio::test]
async fn a_hook_can_stop_its_listener_and_is_told_at_once_that_it_cannot_start_it() {
    let rig = Rig::new(1);
    let probe = rig.probe.clone();
    let _app = start(&rig, |handle| {
        let hook = |starts: bool| {
            let (probe, handle) = (probe.clone(), Arc::clone(&handle));
            move |_| {
                let (probe, handle) = (probe.clone(), handle.get().unwrap().clone());
                async move {
                    probe.note(outcome(handle.start(ID).await));
                    if starts {
                        probe.note(outcome(handle.stop(ID).await));
                    }
                }
            }
        };
        rig.listener().auto_start(false).handler(scripted).on_assigned(hook(true)).on_revoked(hook(false))
    })
    .await;
    wait::equal_async("the outcomes", 3, || rig.probe.calls().len()).await;
    let calls = rig.probe.calls();
    assert!(calls[..2] == ["ok", "ok"] && calls[2].contains("is stopping"), "{calls:?}");
}
