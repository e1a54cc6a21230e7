//! A batch is validated, and what is accepted must be readable. The first byte picks the topic's rules.

use crate::batch::{self, Batch, BatchBuilder, BatchRules, CHECKED_FROM, Codec, NewBatch};

const NOW: i64 = 1_700_000_000_000;

pub fn run(input: &[u8]) -> bool {
    let Some((&flags, bytes)) = input.split_first() else { return false };
    let rules = BatchRules {
        max_bytes: 1 << 20,
        needs_keys: flags & 1 != 0,
        log_append_time: flags & 2 != 0,
        timestamp_before_max_ms: i64::MAX,
        timestamp_after_max_ms: if flags & 4 != 0 { 1000 } else { i64::MAX },
        codec: (flags & 8 != 0).then_some(Codec::Snappy),
    };
    let mut bytes = bytes.to_vec();
    fix_checksums(&mut bytes);
    let Ok(accepted) = batch::validate(&bytes.into(), 13, &rules, NOW) else { return false };

    let (stored, mut count) = (accepted.to_vec(), 0);
    assert_eq!(Batch::parse(&stored).and_then(|batch| batch.check_crc()), Ok(()));
    let read = batch::for_each_record(&stored, |header, record| {
        assert!(record.offset == count && record.timestamp <= header.max_timestamp);
        record.headers().for_each(drop);
        count += 1;
    });
    assert_eq!((read, count), (Ok(()), accepted.header.next_offset()));
    true
}

/// Sets each batch's CRC to match its bytes. A fuzzer cannot guess a CRC, and would never get past the check.
pub(super) fn fix_checksums(mut bytes: &mut [u8]) {
    while let Ok(size) = Batch::parse(bytes).map(|batch| batch.header.size) {
        let crc = crc_fast::crc32_iscsi(&bytes[CHECKED_FROM..size]);
        bytes[CHECKED_FROM - size_of::<u32>()..CHECKED_FROM].copy_from_slice(&crc.to_be_bytes());
        bytes = &mut bytes[size..];
    }
}

/// One small batch for each codec.
pub(super) fn samples() -> impl Iterator<Item = NewBatch> {
    Codec::ALL.into_iter().zip(NOW..).map(|(codec, time)| {
        let mut builder = BatchBuilder::new();
        builder.push(time, Some(b"key"), Some(b"value value value value"));
        builder.push(time - 300, Some(b""), None);
        builder.finish(codec)
    })
}

pub fn seeds() -> Vec<Vec<u8>> {
    samples().flat_map(|batch| [0, 7, 8].map(|flags| [vec![flags], batch.to_vec()].concat())).collect()
}
