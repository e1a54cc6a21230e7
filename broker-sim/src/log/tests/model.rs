//! Random runs of writes, transactions, trims, compactions and crashes, checked against a list of the records.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

const SEEDS: u64 = 40;
const STEPS: usize = 120;
/// The producers that use transactions.
const TRANSACTIONAL: std::ops::Range<i64> = 2..4;

struct Run {
    rig: Rig,
    rng: Rng,
    /// Every record and marker that was written and not truncated, whatever compaction and retention did.
    written: Vec<Stored>,
    /// The batches of the one idempotent producer, with their base offsets.
    sent: Vec<(NewBatch, i64)>,
    /// Nothing below this is truncated, as nothing replicated is.
    high_watermark: i64,
    epoch: i32,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let config = LogConfig {
            segment_bytes: rng.u64(300..2000),
            index_interval_bytes: rng.u64(0..300),
            flush_messages: rng.i64(1..60),
            compact: rng.bool(),
            retention_bytes: rng.bool().then(|| rng.u64(0..3000)),
            delete_retention_ms: HOUR,
            min_cleanable_dirty_ratio: rng.f64() / 2.0,
            producer_id_expiration_ms: i64::MAX,
            ..defaults()
        };
        Run { rig: Rig::new(config), rng, written: Vec::new(), sent: Vec::new(), high_watermark: 0, epoch: 0 }
    }

    fn step(&mut self) {
        let (log, now) = (&mut self.rig.log, self.rig.now);
        let (start, end) = (log.start_offset(), log.end_offset());
        match self.rng.u8(0..28) {
            0 => self.epoch += self.rng.i32(1..3),
            1 => log.truncate_to(self.rng.i64(self.high_watermark..=end), now).unwrap(),
            2 => log.delete_before(self.rng.i64(start..=self.high_watermark.max(start))).unwrap(),
            3..=5 => self.maintain(),
            6 => self.restart(Shutdown::Killed),
            7 if self.would_lose_replicated_marker() => self.restart(Shutdown::Killed),
            7 => self.restart(Shutdown::PowerLoss),
            8 => self.restart(Shutdown::Clean { high_watermark: self.high_watermark }),
            9 => self.crash_while_writing(),
            10..=13 => self.end_transaction(),
            _ => self.append(),
        }
        let end = self.rig.log.end_offset();
        self.written.retain(|record| record.offset < end);
        self.sent.retain(|(_, offset)| *offset < end);
        if self.rig.log.last_epoch().is_none() {
            self.sent.clear();
            self.written.clear();
        }
        self.high_watermark = self.high_watermark.min(end);
    }

    fn append(&mut self) {
        let (transaction, base_offset) =
            (self.rng.bool().then(|| self.rng.i64(TRANSACTIONAL)), self.rig.log.end_offset());
        let mut builder = transaction.map_or_else(BatchBuilder::new, |id| BatchBuilder::transactional(id, 0));
        for offset in base_offset..base_offset + self.rng.i64(1..6) {
            let key = self.rng.u8(0..12).to_string();
            let value = (self.rng.u8(0..6) > 0).then(|| self.rng.u32(..).to_string());
            let timestamp = self.rig.now + self.rng.i64(-50..50);
            builder.push(timestamp, Some(key.as_bytes()), value.as_deref().map(str::as_bytes));
            self.written.push(Stored {
                offset,
                timestamp,
                epoch: self.epoch,
                key: Some(key),
                value,
                transaction,
                marker: None,
            });
        }
        let mut batch = builder.finish(self.rng.choice([Codec::None, Codec::None, Codec::Snappy]).unwrap());
        if transaction.is_none() && self.rng.bool() {
            let sequence = self.sent.last().map_or(0, |(last, _)| last.header.last_sequence() + 1);
            batch = from_producer(&batch, 1, 0, sequence);
            self.sent.push((batch.clone(), base_offset));
        }
        assert_eq!(self.rig.log.append(batch, self.epoch, self.rig.now).unwrap().base_offset, base_offset);
        self.rig.now += self.rng.i64(0..20);
    }

    fn end_transaction(&mut self) {
        let (producer_id, committed) = (self.rng.i64(TRANSACTIONAL), self.rng.bool());
        let marker = Marker { producer_id, producer_epoch: 0, coordinator_epoch: 0, committed };
        let offset = self
            .rig
            .log
            .append(NewBatch::marker(marker, self.rig.now), self.epoch, self.rig.now)
            .unwrap()
            .base_offset;
        self.written.extend(self.rig.read_from(offset, 1).0);
    }

    /// The committed records that have not been deleted, and the last stable offset.
    fn committed(&self) -> (Vec<Stored>, i64) {
        let (mut outcomes, mut committed, mut stable) =
            (BTreeMap::new(), Vec::new(), self.rig.log.end_offset());
        for record in self.written.iter().rev() {
            match (record.marker, record.transaction.map_or(Some(true), |id| outcomes.get(&id).copied())) {
                (Some(marker), _) => drop(outcomes.insert(marker.producer_id, marker.committed)),
                (None, Some(true)) => committed.push(record.clone()),
                (None, Some(false)) => {}
                (None, None) => stable = record.offset,
            }
        }
        let start = self.rig.log.start_offset();
        committed.retain(|record| (start..stable).contains(&record.offset));
        committed.reverse();
        (committed, stable.max(start))
    }

    /// Other steps may come between the start and the end of a maintenance task.
    fn maintain(&mut self) {
        self.high_watermark = self.rig.log.end_offset();
        self.rig.now += self.rng.i64(0..HOUR);
        if let Some(task) = self.rig.log.maintain(self.high_watermark, self.rig.now) {
            let done = task.run();
            if self.rng.bool() {
                self.step();
            }
            self.rig.log.finish(done);
        }
    }

    /// Compaction relies on such a marker, and a replica that lost one would copy it back. This log has no leader.
    fn would_lose_replicated_marker(&self) -> bool {
        let at_risk = self.rig.log.flushed_offset()..self.high_watermark;
        self.rig.log.config().compact
            && self.written.iter().any(|it| it.marker.is_some() && at_risk.contains(&it.offset))
    }

    fn restart(&mut self, how: Shutdown) {
        let log = &self.rig.log;
        let start = log.start_offset();
        let end = if how == Shutdown::PowerLoss { log.flushed_offset().max(start) } else { log.end_offset() };
        self.rig.restart(how);
        assert_eq!((self.rig.log.start_offset(), self.rig.log.end_offset()), (start, end), "{how:?}");
    }

    fn crash_while_writing(&mut self) {
        let (batch, base_offset) = (batch_of(START, &[("torn", None)]), self.rig.log.end_offset());
        let header = batch::Header { base_offset, leader_epoch: self.epoch, ..batch.header };
        let torn = &[&header.encode()[..], &batch.body].concat()[..self.rng.usize(..header.size)];
        self.rig.edit(*self.rig.segments().last().unwrap(), names::LOG, |bytes| bytes.extend(torn));
        self.restart(Shutdown::Killed);
    }

    fn check(&mut self) {
        let (found, error) = self.rig.read_from(self.rig.log.start_offset(), self.rng.usize(1..3000));
        assert!(error.is_none(), "{error:?}");
        let ((committed, stable), found_committed) = (self.committed(), self.rig.read_committed());
        let log = &mut self.rig.log;
        let written =
            &self.written[self.written.partition_point(|record| record.offset < log.start_offset())..];
        assert_eq!(log.last_stable_offset(log.end_offset()), stable);
        if log.config().compact {
            assert!(is_part_of(&found, written) && is_part_of(&found_committed, &committed), "{found:?}");
            assert_eq!(table(&found_committed), table(&committed));
        } else {
            assert_eq!((&found[..], found_committed), (written, committed));
        }
        for record in written {
            assert_eq!(log.epoch_at(record.offset), Some(record.epoch));
        }
        if let Some(time) =
            self.rng.choice(&self.written).map(|record| record.timestamp + self.rng.i64(-1..=1))
        {
            let expected = found.iter().find(|record| record.timestamp >= time).map(|record| record.offset);
            assert_eq!(log.find_timestamp(time).unwrap().map(|found| found.offset), expected);
        }
        if let Some((batch, offset)) = self.sent.last() {
            assert_eq!(log.append(batch.clone(), self.epoch, self.rig.now).unwrap().base_offset, *offset);
        }
    }
}

fn is_part_of(part: &[Stored], whole: &[Stored]) -> bool {
    let mut whole = whole.iter();
    part.iter().all(|record| whole.any(|it| it == record))
}

/// What a consumer would hold after reading the records.
fn table(records: &[Stored]) -> BTreeMap<&Option<String>, &Stored> {
    let mut table: BTreeMap<_, _> = records.iter().map(|record| (&record.key, record)).collect();
    table.retain(|_, record| record.value.is_some());
    table
}

#[test]
fn the_log_holds_what_the_model_holds() {
    let seeds = std::env::var("LOG_MODEL_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut run = Run::new(seed);
        for _ in 0..STEPS {
            run.step();
            run.check();
        }
        let mut copy = Rig::new(*run.rig.log.config());
        copy.log.restart_at(run.rig.log.start_offset()).unwrap();
        copy.copy_from(&mut run.rig);
        copy.restart(Shutdown::Killed);
        for _ in 0..20 {
            run.end_transaction();
        }
        copy.copy_from(&mut run.rig);
        assert_eq!((copy.records(), copy.read_committed()), (run.rig.records(), run.rig.read_committed()));
    }
}
