//! Two of librdkafka's waits, changed while the consumer runs: for speed, and to free a commit that goes round in circles.
//!
//! A commit that finds its coordinator gone has librdkafka forget the coordinator, look it up again, and retry after a
//! back-off. If the back-off ends first, the retry is in the connection's queue when the address arrives. librdkafka
//! then fails that queue, and takes the failure for the coordinator having gone again. That repeats for ever, with no
//! heartbeat, join or error. The lookup is usually the slower, because it waits behind an idle fetch. So while a commit
//! is overdue fetches are kept short, and if that is not enough the back-off is made long.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::CStr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::Client;
use super::live_setting::LiveSetting;
use crate::client::rdkafka::millis;

const SHORT_FETCHES_AFTER: Duration = Duration::from_millis(250);
const SHORT_FETCH_WAIT: Duration = Duration::from_millis(10);
const LONG_BACKOFF_AFTER: Duration = Duration::from_secs(2);

pub(super) struct Timing {
    client: Rc<Client>,
    fetch_wait: Wait,
    users_fetch_wait: bool,
    backoff: Wait,
    longest_backoff: Duration,
    /// When each unanswered commit was sent, the oldest first.
    commits: RefCell<VecDeque<Instant>>,
}

/// A property in milliseconds.
struct Wait {
    setting: LiveSetting,
    /// Its value while no commit is overdue.
    usual: Cell<Duration>,
}

impl Timing {
    pub(super) fn new(client: &Rc<Client>, users_fetch_wait: bool) -> Self {
        Self {
            client: Rc::clone(client),
            fetch_wait: Wait::of(client, c"fetch.wait.max.ms"),
            users_fetch_wait,
            backoff: Wait::of(client, c"retry.backoff.ms"),
            longest_backoff: Wait::of(client, c"retry.backoff.max.ms").usual.get(),
            commits: RefCell::default(),
        }
    }

    /// Sets `fetch.wait.max.ms` for the fetches to come, unless the user has, and applies both waits.
    pub(super) fn set_fetch_wait(&self, wait: Duration) {
        if !self.users_fetch_wait {
            self.fetch_wait.usual.set(wait);
        }
        self.apply();
    }

    pub(super) fn commit_sent(&self) {
        self.commits.borrow_mut().push_back(Instant::now());
    }

    pub(super) fn commit_answered(&self) {
        self.commits.borrow_mut().pop_front();
    }

    pub(super) fn oldest_commit(&self) -> Option<Instant> {
        self.commits.borrow().front().copied()
    }

    /// When [`apply`](Self::apply) will next have something to change, if no answer comes first.
    pub(super) fn changes_at(&self, now: Instant) -> Option<Instant> {
        let sent = self.oldest_commit()?;
        [sent + SHORT_FETCHES_AFTER, sent + LONG_BACKOFF_AFTER].into_iter().find(|at| *at > now)
    }

    fn apply(&self) {
        let waited = self.oldest_commit().map_or(Duration::ZERO, |sent| sent.elapsed());
        let (mut fetch_wait, mut backoff) = (self.fetch_wait.usual.get(), self.backoff.usual.get());
        if waited >= SHORT_FETCHES_AFTER {
            fetch_wait = fetch_wait.min(SHORT_FETCH_WAIT);
        }
        if waited >= LONG_BACKOFF_AFTER {
            backoff = self.longest_backoff;
        }
        self.fetch_wait.setting.change(&self.client.native, millis(fetch_wait));
        self.backoff.setting.change(&self.client.native, millis(backoff));
    }
}

impl Wait {
    fn of(client: &Client, name: &'static CStr) -> Self {
        let setting = LiveSetting::of(&client.native, name);
        Self { usual: Cell::new(Duration::from_millis(setting.at_start.unsigned_abs().into())), setting }
    }
}
