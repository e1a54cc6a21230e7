//! How many bytes a fetch may ask for.
//!
//! librdkafka unpacks a whole response at once, and gives each record a structure of its own. Small records that are
//! well compressed then take a hundred times what came over the wire, so the size follows what responses turn into.

use super::fetch_link::LinkEffect;

/// Also the first size, for partitions that nothing is known of. A broker sends one whole batch in any case.
const LEAST: usize = 16 * 1024;

/// How many reviews can take in a response that was asked for before now.
const LAG: u8 = 2;

/// The part of the prefetch budget that one response may turn into, on a short link.
pub(crate) const SHARE: usize = 2;

/// What a consumer has had so far. The counts may wrap.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub(crate) wire_bytes: usize,
    /// What those have taken once they were unpacked. It is an estimate, and may go back a little.
    pub(crate) memory_bytes: usize,
}

impl Traffic {
    fn since(self, then: Self) -> Self {
        Self {
            wire_bytes: self.wire_bytes.wrapping_sub(then.wire_bytes),
            memory_bytes: self
                .memory_bytes
                .wrapping_sub(then.memory_bytes)
                .cast_signed()
                .max(0)
                .cast_unsigned(),
        }
    }
}

pub(crate) struct FetchSize {
    size: usize,
    /// The size that would turn into a response's share of the budget, as far as is known.
    fit: usize,
    /// On a long link, what the last review judged by. The next response was asked for before that review.
    earlier_size: usize,
    /// Set from an exact measure of a response. It is lifted slowly.
    limit: usize,
    budget: usize,
    at_review: Traffic,
    /// How many more reviews may see too little memory for their bytes.
    doubtful_reviews: u8,
}

impl FetchSize {
    pub(crate) fn new(budget: usize, so_far: Traffic) -> Self {
        Self {
            size: LEAST,
            fit: usize::MAX,
            earlier_size: usize::MAX,
            limit: usize::MAX,
            budget,
            at_review: so_far,
            doubtful_reviews: 0,
        }
    }

    pub(crate) fn get(&self) -> usize {
        self.size.min(self.limit)
    }

    /// Lowers the size at once, even below the least that a review would give.
    pub(crate) fn limit_to(&mut self, bytes: usize) {
        self.limit = self.limit.min(bytes);
    }

    /// How much may come before the poll thread has to look at the queues, for the sake of the budget.
    pub(crate) fn most_unseen(&self) -> usize {
        self.fit.min(self.limit) / 2
    }

    /// Whether enough has come to judge by. A response's bytes on the wire count only once the next fetch is sent, which
    /// is too late for one that has swollen far beyond the budget.
    pub(crate) fn is_due(&self, now: Traffic) -> bool {
        let Traffic { wire_bytes, memory_bytes } = now.since(self.at_review);
        wire_bytes > self.get().min(self.earlier_size) / 2 || memory_bytes / 2 > self.budget
    }

    /// Notes that some of what is on its way will be thrown away unseen.
    pub(crate) fn expect_waste(&mut self) {
        self.doubtful_reviews = LAG;
    }

    /// Shrinks at once, and grows by steps unless the link is long.
    pub(crate) fn review(&mut self, now: Traffic, link: LinkEffect) {
        let Traffic { wire_bytes: wire, memory_bytes: memory } = now.since(self.at_review);
        self.at_review = now;
        let is_doubtful = self.doubtful_reviews > 0;
        self.doubtful_reviews = self.doubtful_reviews.saturating_sub(1);
        // Responses that are empty say nothing about the records to come.
        if memory > wire / 4 {
            let share = (self.budget / SHARE) as f64 * link.scale;
            let fit = LEAST.max((share * wire as f64 / memory as f64) as usize);
            self.fit = if is_doubtful { fit.min(self.fit) } else { fit };
            (self.earlier_size, self.size) = match link.is_long {
                true => (wire, self.fit),
                false => (usize::MAX, self.fit.min(self.get().saturating_mul(2))),
            };
            self.limit = self.limit.saturating_add(self.limit.div_ceil(4));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIB: usize = 1024;
    const BUDGET: usize = 32 * KIB * KIB;

    /// The size in KiB after each of a row of full responses, which swell by these factors.
    fn sizes<const N: usize>(factors: [usize; N]) -> [usize; N] {
        let mut traffic = Traffic { wire_bytes: usize::MAX, memory_bytes: usize::MAX };
        let mut size = FetchSize::new(BUDGET, traffic);
        factors.map(|factor| {
            assert!(!size.is_due(traffic));
            traffic.wire_bytes = traffic.wire_bytes.wrapping_add(size.get());
            traffic.memory_bytes = traffic.memory_bytes.wrapping_add(factor * size.get());
            assert!(size.is_due(traffic));
            size.review(traffic, LinkEffect::NONE);
            size.get() / KIB
        })
    }

    #[test]
    fn the_size_doubles_until_a_response_takes_its_share_and_shrinks_at_once() {
        assert_eq!(sizes([128, 128, 128, 128, 4, 512, 10_000]), [32, 64, 128, 128, 256, 32, 16]);
    }

    #[test]
    fn on_a_long_link_the_size_fits_at_once_and_the_next_response_is_judged_too() {
        let mut size = FetchSize::new(BUDGET, Traffic::default());
        let after =
            |responses| Traffic { wire_bytes: responses * LEAST, memory_bytes: 4 * responses * LEAST };
        size.review(after(1), LinkEffect { scale: 2.0, is_long: true });
        assert_eq!((size.get(), size.is_due(after(2))), (BUDGET / 4, true));
    }

    #[test]
    fn a_limit_holds_at_once_and_is_lifted_by_steps() {
        let (mut size, mut traffic) = (FetchSize::new(BUDGET, Traffic::default()), Traffic::default());
        size.limit_to(64);
        let sizes = [(); 4].map(|()| {
            let asked = size.get();
            traffic.wire_bytes += asked;
            traffic.memory_bytes += asked;
            size.review(traffic, LinkEffect::NONE);
            asked
        });
        assert_eq!(sizes, [64, 80, 100, 125]);
    }

    #[test]
    fn memory_far_beyond_the_budget_is_reviewed_before_its_response_is_counted() {
        let size = FetchSize::new(BUDGET, Traffic::default());
        let is_due = |memory_bytes| size.is_due(Traffic { wire_bytes: 0, memory_bytes });
        assert_eq!([BUDGET, 3 * BUDGET].map(is_due), [false, true]);
    }

    #[test]
    fn responses_without_records_change_nothing() {
        assert_eq!(sizes([0, 0]), [LEAST / KIB; 2]);
    }

    #[test]
    fn responses_that_were_partly_thrown_away_do_not_raise_the_size() {
        let (mut size, mut traffic) = (FetchSize::new(BUDGET, Traffic::default()), Traffic::default());
        let mut respond = |size: &mut FetchSize, factor: usize| {
            traffic.wire_bytes += LEAST;
            traffic.memory_bytes += factor * LEAST;
            size.review(traffic, LinkEffect::NONE);
            (size.get() / KIB, size.most_unseen() / KIB)
        };
        assert_eq!(respond(&mut size, 1024), (16, 8));
        size.expect_waste();
        assert_eq!([4; 3].map(|factor| respond(&mut size, factor)), [(16, 8), (16, 8), (32, 2048)]);
    }
}
