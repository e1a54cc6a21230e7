//! The headers of a fetched record.
//!
//! librdkafka allocates a parser for each record that it is asked about, even one with no headers, and then a copy of
//! each header. That is a third of all that a record costs, so they are read where they lie in the fetch response.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr;

use super::message::nullable;
use crate::client::rdkafka::ffi::{self as c, ErrorCode};

/// The start of librdkafka's `rd_kafka_msg_t`, which every fetched record is. It is private, so it is not relied on.
#[repr(C)]
struct Record {
    public: c::rd_kafka_message_t,
    _links: [usize; 2],
    _flags_and_timestamp_type: [i32; 2],
    _timestamp: i64,
    _parsed_headers: usize,
    _status_and_broker: [i32; 2],
    headers_length: i32,
    headers: *const u8,
}

/// Names are bytes, since a producer may have sent any.
#[derive(Clone)]
pub(super) enum Headers<'a> {
    /// As Kafka encodes them, after their count.
    Encoded(&'a [u8]),
    Parsed {
        list: *const c::rd_kafka_headers_t,
        next: usize,
        owner: PhantomData<&'a [u8]>,
    },
}

impl Headers<'_> {
    /// # Safety
    /// `message` is a fetched record, and no error. It outlives the result, and only this thread has it.
    #[inline]
    pub(super) unsafe fn of(message: *const c::rd_kafka_message_t) -> Self {
        // SAFETY: the record goes on well past these fields. In a response the headers follow the value, so a pointer
        // to just that place shows that the fields are the ones we take them for.
        unsafe {
            let (record, value) = (message.cast::<Record>(), (*message).payload.cast::<u8>().cast_const());
            if !value.is_null()
                && (*record).headers == value.add((*message).len)
                && let Ok(length) = usize::try_from((*record).headers_length)
            {
                // One byte is a count of 0. Looking at it would cost a cache miss.
                let mut encoded =
                    std::slice::from_raw_parts((*record).headers, if length > 1 { length } else { 0 });
                take_number(&mut encoded);
                return Self::Encoded(encoded);
            }
            // A tombstone, or a record in a format older than headers.
            let mut list = ptr::null_mut();
            match c::rd_kafka_message_headers(message, &raw mut list) {
                ErrorCode::NONE => Self::Parsed { list, next: 0, owner: PhantomData },
                _ => Self::Encoded(&[]),
            }
        }
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    /// Ends early at a header that is malformed.
    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        match self {
            Self::Encoded(rest) => Some((take_field(rest)??, take_field(rest)?)),
            Self::Parsed { list, next, .. } => {
                let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
                // SAFETY: the record owns the list. If the header exists, its name is set and ends in a NUL.
                unsafe {
                    let found = c::rd_kafka_header_get_all(
                        *list,
                        *next,
                        &raw mut name,
                        &raw mut value,
                        &raw mut length,
                    );
                    *next += 1;
                    (found == ErrorCode::NONE)
                        .then(|| (CStr::from_ptr(name).to_bytes(), nullable(value, length)))
                }
            }
        }
    }
}

/// A length and that many bytes. A negative length is a null.
#[inline]
fn take_field<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(take_number(rest)?) {
        Ok(length) => rest.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

/// A zigzag varint of up to 32 bits.
#[inline]
fn take_number(rest: &mut &[u8]) -> Option<i32> {
    let mut number = 0_u32;
    for shift in (0..u32::BITS).step_by(7) {
        let byte = *rest.split_off_first()?;
        number |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((number >> 1).cast_signed() ^ -(number & 1).cast_signed());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_empty_and_long_values_are_told_apart_and_a_cut_header_ends_the_list() {
        let long = [7; 200];
        let encoded = [b"\x02a\x01\x00\x00\x04b\0\x90\x03", &long[..]].concat();
        let all = [(&b"a"[..], None), (b"", Some(&[][..])), (b"b\0", Some(&long))];
        assert!(Headers::Encoded(&encoded).eq(all));
        assert!(Headers::Encoded(&encoded[..encoded.len() - 1]).eq(all[..2].iter().copied()));
        assert_eq!(Headers::Encoded(&[0xff; 9]).next(), None);
    }
}
