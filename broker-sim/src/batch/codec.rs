//! The four compression codecs, with a limit on what they may produce.

use std::borrow::Cow;
use std::cell::RefCell;
use std::io::{self, Read, Write};

use bytes::{Buf, BufMut};
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use super::BadBatch;

/// The most that the records of one batch may take once decompressed.
const MAX_DECOMPRESSED_BYTES: usize = 128 << 20;

/// The header of the stream in which Java clients wrap snappy blocks: a magic string, then two version
/// numbers. librdkafka sends one raw block instead.
const JAVA_SNAPPY_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const JAVA_SNAPPY_NAME: &[u8] = JAVA_SNAPPY_HEADER.split_at(8).0;
const JAVA_SNAPPY_BLOCK_BYTES: usize = 32 * 1024;

/// The discriminants are Kafka's ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Codec {
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    pub const ALL: [Codec; 5] = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

    pub(super) fn decompress(self, packed: &[u8]) -> Result<Cow<'_, [u8]>, BadBatch> {
        self.decompress_within(packed, MAX_DECOMPRESSED_BYTES)
    }

    pub(super) fn decompress_within(self, packed: &[u8], limit: usize) -> Result<Cow<'_, [u8]>, BadBatch> {
        thread_local! {
            /// Reused, because creating a context costs more than decompressing a small batch.
            static ZSTD: RefCell<zstd::zstd_safe::DCtx<'static>> = RefCell::default();
        }
        let plain = match self {
            Codec::None => return Ok(Cow::Borrowed(packed)),
            Codec::Gzip => read_within(flate2::bufread::MultiGzDecoder::new(packed), packed, limit),
            Codec::Snappy => unsnap(packed, limit),
            Codec::Lz4 => read_within(FrameDecoder::new(packed), packed, limit),
            Codec::Zstd => ZSTD.with_borrow_mut(|context| {
                let reset = context.reset(zstd::zstd_safe::ResetDirective::SessionOnly);
                reset.map_err(|code| undecodable(zstd::zstd_safe::get_error_name(code)))?;
                read_within(zstd::Decoder::with_context(packed, context), packed, limit)
            }),
        };
        plain.map(Cow::Owned)
    }

    pub(super) fn compress(self, plain: Vec<u8>) -> Vec<u8> {
        self.try_compress(plain).expect("compressing from memory to memory cannot fail")
    }

    fn try_compress(self, plain: Vec<u8>) -> io::Result<Vec<u8>> {
        match self {
            Codec::None => Ok(plain),
            Codec::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(&plain)?;
                encoder.finish()
            }
            Codec::Snappy => {
                let (mut packed, mut encoder) = (JAVA_SNAPPY_HEADER.to_vec(), snap::raw::Encoder::new());
                for block in plain.chunks(JAVA_SNAPPY_BLOCK_BYTES) {
                    let block = encoder.compress_vec(block)?;
                    packed.put_u32(block.len() as u32);
                    packed.put_slice(&block);
                }
                Ok(packed)
            }
            Codec::Lz4 => {
                let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
                let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
                encoder.write_all(&plain)?;
                Ok(encoder.finish()?)
            }
            Codec::Zstd => zstd::bulk::compress(&plain, zstd::DEFAULT_COMPRESSION_LEVEL),
        }
    }
}

fn undecodable(cause: impl ToString) -> BadBatch {
    BadBatch::Compression(cause.to_string())
}

fn read_within(decoder: impl Read, packed: &[u8], limit: usize) -> Result<Vec<u8>, BadBatch> {
    const USUAL_RATIO: usize = 4;
    let mut plain = Vec::with_capacity(packed.len().saturating_mul(USUAL_RATIO).min(limit));
    decoder.take(limit as u64 + 1).read_to_end(&mut plain).map_err(undecodable)?;
    if plain.len() > limit { Err(BadBatch::Inflated(limit)) } else { Ok(plain) }
}

fn unsnap(packed: &[u8], limit: usize) -> Result<Vec<u8>, BadBatch> {
    let mut plain = Vec::new();
    match packed.get(JAVA_SNAPPY_HEADER.len()..).filter(|_| packed.starts_with(JAVA_SNAPPY_NAME)) {
        None => unsnap_block(packed, &mut plain, limit)?,
        Some(mut blocks) => {
            while !blocks.is_empty() {
                let length = blocks.try_get_u32().map_err(undecodable)?;
                let block = blocks.split_off(..length as usize);
                unsnap_block(
                    block.ok_or_else(|| undecodable("a snappy block is cut short"))?,
                    &mut plain,
                    limit,
                )?;
            }
        }
    }
    Ok(plain)
}

fn unsnap_block(block: &[u8], plain: &mut Vec<u8>, limit: usize) -> Result<(), BadBatch> {
    /// The highest possible compression ratio: snappy's densest element expands 3 bytes to 64.
    const BEST_RATIO: usize = 22;
    let (start, claimed) = (plain.len(), snap::raw::decompress_len(block).map_err(undecodable)?);
    if claimed > limit - start {
        return Err(BadBatch::Inflated(limit));
    }
    if claimed > block.len().saturating_mul(BEST_RATIO) {
        return Err(undecodable("a snappy block claims more bytes than it can hold"));
    }
    plain.resize(start + claimed, 0);
    snap::raw::Decoder::new().decompress(block, &mut plain[start..]).map(drop).map_err(undecodable)
}
