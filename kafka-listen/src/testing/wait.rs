//! Waiting for listeners to settle, or for any condition, without holding up the runtime.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use broker_sim::Cluster;

use super::error::WaitError;
use super::kafka::TestKafka;
use super::obstacles::{self, ListenerView, Obstacles};
use super::{logs, overview};
use crate::consumer::Container;
use crate::policy::retry::after;

const SHORTEST_PAUSE: Duration = Duration::from_micros(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// How long past a wait's deadline a consumer has to say where it is stuck.
const INSPECTION_GRACE: Duration = Duration::from_secs(2);

pub(super) struct WaitClock {
    started: Instant,
    deadline: Instant,
}

impl WaitClock {
    /// Pauses before the next check: briefly at first, and longer later. Returns false if time has run out.
    pub(super) async fn pause(&self) -> bool {
        let now = Instant::now();
        if now < self.deadline {
            tokio::time::sleep(((now - self.started) / 20).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
        now < self.deadline
    }
}

impl TestKafka {
    /// Waits until nothing is left to do: every send is over, no handler runs, no transaction is open, and every live
    /// group has its partitions and has committed all that they hold.
    ///
    /// So it follows chains of listeners and every retry. It cannot know of work that the service has put off by itself,
    /// as in a task that a handler spawns and does not give its acknowledgment to.
    ///
    /// # Errors
    /// If time runs out, or a listener has failed with records left. The error says who is stuck, where and why.
    pub async fn settled(&self) -> Result<(), WaitError> {
        // An app that has just been spawned gets to say that it is starting.
        tokio::task::yield_now().await;
        self.settled_once().await?;
        let Some(injector) = &self.rig.injector else { return Ok(()) };
        if injector.replay(&self.rig.observer).await {
            self.settled_once().await?;
            injector.forget_progress();
        }
        Ok(())
    }

    /// Waits until `condition` holds. `what` completes "waiting for …" in the error.
    ///
    /// # Errors
    /// If time runs out. The error also says what the listeners are doing.
    pub async fn wait_until(&self, what: &str, mut condition: impl FnMut() -> bool) -> Result<(), WaitError> {
        let wait = self.begin_wait();
        while !condition() {
            if !wait.pause().await {
                return Err(self.give_up(what.to_owned()).await);
            }
        }
        Ok(())
    }

    async fn settled_once(&self) -> Result<(), WaitError> {
        let wait = self.begin_wait();
        loop {
            let Obstacles { findings, is_hopeless } = self.find_obstacles(wait.deadline).await;
            if findings.is_empty() {
                return Ok(());
            } else if is_hopeless {
                return Err(WaitError::ListenerFailed { findings });
            } else if !wait.pause().await {
                let what = "the listeners to settle".to_owned();
                return Err(WaitError::TimedOut { what, after: self.timeout, findings });
            }
        }
    }

    /// Finds all that is unfinished.
    ///
    /// The parts cannot be seen at one instant. But only a record gives a listener work, so if each part was idle at some
    /// time between two readings of the logs, and the readings agree, all are idle now.
    async fn find_obstacles(&self, deadline: Instant) -> Obstacles {
        let observer = &self.rig.observer;
        let has_struck = self.rig.injector.as_ref().map(|injector| injector.watch_strikes());
        let before = self.ask(logs::extents).await;
        let mut findings = obstacles::of_producers(observer);
        if observer.apps.starting.get() > 0 {
            findings.push("an app is still starting".to_owned());
        }
        let apps = observer.apps.all();
        let containers: Vec<&Container> = apps.iter().flat_map(|app| app.containers()).collect();
        let give_up_at = (deadline.max(Instant::now()) + INSPECTION_GRACE).into();
        let asked: Vec<_> = containers.iter().map(|it| ListenerView::of(it, give_up_at)).collect();
        let mut listeners = Vec::new();
        for (container, view) in containers.iter().zip(asked) {
            let view = view.await;
            if view.has_topics_to_discover(&before) {
                container.refresh_at_once();
            }
            listeners.push(view);
        }
        if observer.poll_threads.get() > listeners.iter().map(ListenerView::consumers).sum() {
            findings.push("a listener is still starting or stopping".to_owned());
        }
        // Again, for what a handler or a callback has sent meanwhile.
        findings.extend(obstacles::of_producers(observer));
        let mut obstacles =
            self.ask(move |cluster| obstacles::in_cluster(cluster, &before, &listeners)).await;
        if has_struck.is_some_and(|has_struck| has_struck()) {
            findings.push("a fault is still being brought about".to_owned());
        }
        obstacles.findings.extend(findings.into_iter().collect::<BTreeSet<_>>());
        obstacles
    }

    pub(super) fn begin_wait(&self) -> WaitClock {
        let started = Instant::now();
        WaitClock { started, deadline: after(started, self.timeout) }
    }

    /// The error of a wait for something that the listeners should have brought about.
    pub(super) async fn give_up(&self, what: String) -> WaitError {
        let mut findings = self.find_obstacles(Instant::now()).await.findings;
        if findings.is_empty() {
            findings.push("all has settled, so nothing more is on its way".to_owned());
        }
        let apps = self.rig.observer.apps.all();
        findings.extend(self.ask(move |cluster| overview::describe(cluster, &apps)).await);
        WaitError::TimedOut { what, after: self.timeout, findings }
    }

    /// The cluster's calls block, so they are made off the runtime's threads.
    pub(super) async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Cluster) -> T + Send + 'static,
    ) -> T {
        let cluster = Arc::clone(&self.rig.cluster);
        let answer = tokio::task::spawn_blocking(move || question(&cluster)).await;
        answer.expect("the cluster answers while the runtime runs")
    }
}
