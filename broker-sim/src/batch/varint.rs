//! The zigzag variable-length integers inside records.

use super::BadBatch;

#[inline]
fn unsigned(bytes: &mut &[u8], max_bytes: usize) -> Result<u64, BadBatch> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().take(max_bytes).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            *bytes = &bytes[index + 1..];
            return Ok(value);
        }
    }
    Err(BadBatch::Record("a number does not end"))
}

/// Reads a varint without zigzag encoding, as [`put_unsigned`] writes it.
#[inline]
pub(crate) fn get_unsigned(bytes: &mut &[u8]) -> Result<u64, BadBatch> {
    unsigned(bytes, 5)
}

#[inline]
pub(super) fn get_i32(bytes: &mut &[u8]) -> Result<i32, BadBatch> {
    get_unsigned(bytes).map(|value| (value as u32 >> 1) as i32 ^ -((value & 1) as i32))
}

#[inline]
pub(super) fn get_i64(bytes: &mut &[u8]) -> Result<i64, BadBatch> {
    unsigned(bytes, 10).map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
}

/// A length, then that many bytes. A negative length means null.
#[inline(always)]
pub(super) fn get_bytes<'a>(bytes: &mut &'a [u8]) -> Result<Option<&'a [u8]>, BadBatch> {
    let Ok(length) = usize::try_from(get_i32(bytes)?) else { return Ok(None) };
    bytes.split_off(..length).map(Some).ok_or(BadBatch::Record("a length runs past the end"))
}

pub(super) fn put(out: &mut Vec<u8>, value: i64) {
    put_unsigned(out, ((value << 1) ^ (value >> 63)) as u64);
}

/// Writes a varint without zigzag encoding, as the protocol's flexible versions do for lengths.
pub(crate) fn put_unsigned(out: &mut Vec<u8>, mut rest: u64) {
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}
