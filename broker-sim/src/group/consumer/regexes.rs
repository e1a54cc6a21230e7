//! The topics that the members' regular expressions match.

use std::collections::BTreeSet;

use super::{ConsumerGroup, record};
use crate::group::context::Context;
use crate::group::record::Key;
use crate::strings::whole_match;

impl ConsumerGroup {
    /// Matches the regex of a member that has heartbeated if it is new, and all of them if they are due.
    ///
    /// Kafka matches in the background, so members learn of the result from a later heartbeat.
    pub(super) fn match_regexes(&mut self, cx: &mut Context<'_>, own: &str, hidden: &BTreeSet<String>) {
        let mut due = Vec::new();
        if self.regexes_due_at <= cx.now {
            self.regexes_due_at = cx.now.saturating_add(cx.config.regex_refresh_interval_ms);
            due.extend(self.regexes.keys().cloned());
        }
        due.extend((!own.is_empty() && !self.regexes.contains_key(own)).then(|| own.to_owned()));
        let mut has_changed = false;
        for regex in due {
            let Ok(compiled) = whole_match(&regex) else { continue };
            let matched =
                cx.catalog.names().filter(|name| compiled.is_match(name) && !hidden.contains(*name));
            let topics: BTreeSet<String> = matched.map(str::to_owned).collect();
            if self.regexes.get(&regex) != Some(&topics) {
                record::store_regex(cx, &regex, &topics);
                self.regexes.insert(regex, topics);
                has_changed = true;
            }
        }
        if has_changed {
            self.check_topics(cx, true);
        }
    }

    pub(super) fn forget_unused_regexes(&mut self, cx: &mut Context<'_>) {
        let used: BTreeSet<&String> =
            self.members.values().map(|member| &member.subscription.regex).collect();
        self.regexes.retain(|regex, _| {
            if !used.contains(regex) {
                cx.erase(Key::Regex { regex: regex.into() });
            }
            used.contains(regex)
        });
    }
}
