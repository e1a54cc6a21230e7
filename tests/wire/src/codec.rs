//! The compression of a batch's records.

use std::io::{Read, Write};

use anyhow::{Context, Result};
use bytes::Buf;

/// How Java's snappy stream starts: a magic number and two versions. Sized blocks follow.
const JAVA_SNAPPY: &[u8] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";

/// A compression codec, numbered as in a batch's attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    /// No compression.
    None,
    /// gzip.
    Gzip,
    /// Snappy: written raw, as librdkafka does; read raw or in Java's framing.
    Snappy,
    /// The LZ4 frame format.
    Lz4,
    /// Zstandard.
    Zstd,
}

impl Codec {
    /// Every codec, in the order of their numbers.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(crate) fn compress(self, plain: Vec<u8>) -> Result<Vec<u8>> {
        Ok(match self {
            Self::None => plain,
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                encoder.write_all(&plain)?;
                encoder.finish()?
            }
            Self::Snappy => snap::raw::Encoder::new().compress_vec(&plain)?,
            Self::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
                encoder.write_all(&plain)?;
                encoder.finish()?
            }
            Self::Zstd => zstd::encode_all(&plain[..], 1)?,
        })
    }

    pub(crate) fn decompress(self, packed: &[u8]) -> Result<Vec<u8>> {
        let mut plain = Vec::new();
        match self {
            Self::None => plain.extend(packed),
            Self::Gzip => _ = flate2::read::GzDecoder::new(packed).read_to_end(&mut plain)?,
            Self::Snappy => match packed.strip_prefix(JAVA_SNAPPY) {
                None => plain = snap::raw::Decoder::new().decompress_vec(packed)?,
                Some(mut blocks) => {
                    while !blocks.is_empty() {
                        let size = blocks.try_get_u32()? as usize;
                        let block = blocks.split_off(..size).context("a snappy block is cut short")?;
                        plain.extend(snap::raw::Decoder::new().decompress_vec(block)?);
                    }
                }
            },
            Self::Lz4 => _ = lz4_flex::frame::FrameDecoder::new(packed).read_to_end(&mut plain)?,
            Self::Zstd => plain = zstd::decode_all(packed)?,
        }
        Ok(plain)
    }
}
