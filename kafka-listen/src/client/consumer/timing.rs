//! Two of librdkafka's waits, changed while the consumer runs: for speed, and to free a commit that goes round in circles.
//!
//! A commit that finds its coordinator gone has librdkafka forget the coordinator, look it up again, and retry after a
//! back-off. If the back-off ends first, the retry is in the connection's queue when the address arrives. librdkafka
//! then fails that queue, and takes the failure for the coordinator having gone again. That repeats for ever, with no
//! heartbeat, join or error. The lookup is usually the slower, because it waits behind an idle fetch. So while a commit
//! is overdue fetches are kept short, and if that is not enough the back-off is made long.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::{CStr, CString};
use std::ptr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rdkafka_sys::bindings as c;

use super::Client;
use crate::client::{millis, text};

const SHORT_FETCHES_AFTER: Duration = Duration::from_millis(250);
const SHORT_FETCH_WAIT: Duration = Duration::from_millis(10);
const LONG_BACKOFF_AFTER: Duration = Duration::from_secs(2);

pub(super) struct Timing {
    client: Rc<Client>,
    fetch_wait: Setting,
    users_fetch_wait: bool,
    backoff: Setting,
    longest_backoff: Duration,
    /// When each unanswered commit was sent, the oldest first.
    commits: RefCell<VecDeque<Instant>>,
}

/// A property in milliseconds that librdkafka reads afresh each time it needs it.
struct Setting {
    name: &'static CStr,
    /// Its value while no commit is overdue.
    usual: Cell<Duration>,
    in_force: Cell<Duration>,
}

impl Timing {
    pub(super) fn new(client: &Rc<Client>, users_fetch_wait: bool) -> Self {
        Self {
            client: Rc::clone(client),
            fetch_wait: Setting::of(client, c"fetch.wait.max.ms"),
            users_fetch_wait,
            backoff: Setting::of(client, c"retry.backoff.ms"),
            longest_backoff: read(client, c"retry.backoff.max.ms"),
            commits: RefCell::default(),
        }
    }

    pub(super) fn set_fetch_wait(&self, wait: Duration) {
        if !self.users_fetch_wait {
            self.fetch_wait.usual.set(wait);
            self.apply();
        }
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

    pub(super) fn apply(&self) {
        let waited = self.oldest_commit().map_or(Duration::ZERO, |sent| sent.elapsed());
        let (mut fetch_wait, mut backoff) = (self.fetch_wait.usual.get(), self.backoff.usual.get());
        if waited >= SHORT_FETCHES_AFTER {
            fetch_wait = fetch_wait.min(SHORT_FETCH_WAIT);
        }
        if waited >= LONG_BACKOFF_AFTER {
            backoff = self.longest_backoff;
        }
        self.fetch_wait.change(&self.client, fetch_wait);
        self.backoff.change(&self.client, backoff);
    }
}

impl Setting {
    fn of(client: &Client, name: &'static CStr) -> Self {
        let value = read(client, name);
        Self { name, usual: Cell::new(value), in_force: Cell::new(value) }
    }

    fn change(&self, client: &Client, to: Duration) {
        if millis(self.in_force.replace(to)) == millis(to) {
            return;
        }
        let value = CString::new(millis(to).to_string()).expect("digits are not NUL");
        // SAFETY: librdkafka offers a running client's settings only for reading, because most are used once or own
        // memory. This one is an aligned `int`, and the old value will do as well as the new. The strings are not kept.
        unsafe {
            let settings = c::rd_kafka_conf(client.native.ptr()).cast_mut();
            c::rd_kafka_conf_set(settings, self.name.as_ptr(), value.as_ptr(), ptr::null_mut(), 0);
        }
    }
}

fn read(client: &Client, name: &CStr) -> Duration {
    let mut digits = [0; 16];
    let mut size = digits.len();
    // SAFETY: the client is live, and the buffer has the size given and stays NUL-terminated.
    let value = unsafe {
        let settings = c::rd_kafka_conf(client.native.ptr());
        c::rd_kafka_conf_get(settings, name.as_ptr(), digits.as_mut_ptr(), &raw mut size);
        text(digits.as_ptr()).parse()
    };
    Duration::from_millis(value.expect("librdkafka has this property, and it is a number"))
}
