//! The partition of a key, by each of the rules that librdkafka's `partitioner` property can name.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Partitioner {
    Random,
    Consistent,
    ConsistentRandom,
    Murmur2,
    /// Java's rule.
    Murmur2Random,
    Fnv1a,
    Fnv1aRandom,
}

impl Partitioner {
    pub(crate) const NAMES: [(&str, Self); 7] = [
        ("random", Self::Random),
        ("consistent", Self::Consistent),
        ("consistent_random", Self::ConsistentRandom),
        ("murmur2", Self::Murmur2),
        ("murmur2_random", Self::Murmur2Random),
        ("fnv1a", Self::Fnv1a),
        ("fnv1a_random", Self::Fnv1aRandom),
    ];

    /// `None` means that any of the `partitions` will do.
    #[inline]
    pub(crate) fn partition(self, key: Option<&[u8]>, partitions: i32) -> Option<i32> {
        let hash = match self {
            Self::Random => return None,
            Self::Consistent => crc32(key.unwrap_or_default()),
            Self::ConsistentRandom => crc32(key.filter(|key| !key.is_empty())?),
            Self::Murmur2 => murmur2(key.unwrap_or_default()),
            Self::Murmur2Random => murmur2(key?),
            Self::Fnv1a => fnv1a(key.unwrap_or_default()),
            Self::Fnv1aRandom => fnv1a(key?),
        };
        Some((hash % partitions.cast_unsigned()).cast_signed())
    }
}

/// MurmurHash2 with Kafka's seed, without its sign bit.
#[inline]
fn murmur2(key: &[u8]) -> u32 {
    let multiply = |number: u32| number.wrapping_mul(0x5bd1_e995);
    let (words, rest) = key.as_chunks::<4>();
    let mut hash = 0x9747_b28c ^ key.len() as u32;
    for word in words.iter().map(|word| multiply(u32::from_le_bytes(*word))) {
        hash = multiply(hash) ^ multiply(word ^ (word >> 24));
    }
    if !rest.is_empty() {
        hash = multiply(hash ^ rest.iter().rfold(0, |word, byte| (word << 8) | u32::from(*byte)));
    }
    hash = multiply(hash ^ (hash >> 13));
    (hash ^ (hash >> 15)) & 0x7fff_ffff
}

/// The absolute value of FNV-1a, as the Go client Sarama has it.
fn fnv1a(key: &[u8]) -> u32 {
    let step = |hash: u32, byte: &u8| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193);
    key.iter().fold(0x811c_9dc5, step).cast_signed().unsigned_abs()
}

fn crc32(key: &[u8]) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0xedb8_8320);
    !key.iter().fold(u32::MAX, |crc, byte| (0..8).fold(crc ^ u32::from(*byte), shift))
}
