//! Kafka's field encodings, for the record schemas that the `kafka-protocol` crate leaves out.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes};
use uuid::Uuid;

use crate::batch::{get_unsigned, put_unsigned};

/// A stored record does not follow its schema.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the record does not follow its schema")]
pub(crate) struct Malformed;

impl From<bytes::TryGetError> for Malformed {
    fn from(_: bytes::TryGetError) -> Self {
        Malformed
    }
}

/// A string is longer than the 32,767 bytes that a schema can hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Oversized;

/// Writes the fields of one key or value.
pub(crate) struct Writer {
    buffer: Vec<u8>,
    /// Flexible versions have varint lengths, and tagged fields at the end of each struct.
    flexible: bool,
    oversized: bool,
}

impl Writer {
    /// Starts with `prefix`: a key's record type or a value's version.
    pub fn new(prefix: i16, flexible: bool) -> Self {
        Writer { buffer: prefix.to_be_bytes().to_vec(), flexible, oversized: false }
    }

    pub fn i8(&mut self, value: i8) -> &mut Self {
        self.buffer.put_i8(value);
        self
    }

    pub fn i16(&mut self, value: i16) -> &mut Self {
        self.buffer.put_i16(value);
        self
    }

    pub fn i32(&mut self, value: i32) -> &mut Self {
        self.buffer.put_i32(value);
        self
    }

    pub fn i64(&mut self, value: i64) -> &mut Self {
        self.buffer.put_i64(value);
        self
    }

    pub fn uuid(&mut self, value: Uuid) -> &mut Self {
        self.buffer.put_slice(value.as_bytes());
        self
    }

    pub fn string(&mut self, value: &str) -> &mut Self {
        self.nullable_string(Some(value))
    }

    pub fn nullable_string(&mut self, value: Option<&str>) -> &mut Self {
        let Ok(length) = value.map_or(Ok(-1), |text| i16::try_from(text.len())) else {
            self.oversized = true;
            return self;
        };
        if self.flexible {
            self.varint((i32::from(length) + 1) as usize);
        } else {
            self.buffer.put_i16(length);
        }
        self.buffer.put_slice(value.unwrap_or_default().as_bytes());
        self
    }

    pub fn bytes(&mut self, value: &[u8]) -> &mut Self {
        self.length(value.len());
        self.buffer.put_slice(value);
        self
    }

    pub fn array<I>(&mut self, items: I, mut write: impl FnMut(&mut Self, I::Item) -> &mut Self) -> &mut Self
    where
        I: IntoIterator<IntoIter: ExactSizeIterator>,
    {
        let items = items.into_iter();
        self.length(items.len());
        for item in items {
            write(self, item);
        }
        self
    }

    /// Ends a struct that has no tagged field set.
    pub fn end(&mut self) -> &mut Self {
        if self.flexible {
            self.varint(0);
        }
        self
    }

    /// Ends a flexible struct with tagged field 0, the only tag in these schemas.
    pub fn end_with_tag(&mut self, write: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        let mut field = Writer { buffer: Vec::new(), flexible: true, oversized: false };
        write(&mut field);
        self.oversized |= field.oversized;
        self.varint(1).varint(0).varint(field.buffer.len());
        self.buffer.append(&mut field.buffer);
        self
    }

    pub fn varint(&mut self, value: usize) -> &mut Self {
        put_unsigned(&mut self.buffer, value as u64);
        self
    }

    pub fn finish(&mut self) -> Result<Bytes, Oversized> {
        if self.oversized { Err(Oversized) } else { Ok(std::mem::take(&mut self.buffer).into()) }
    }

    fn length(&mut self, length: usize) {
        if self.flexible {
            self.varint(length + 1);
        } else {
            self.buffer.put_i32(length as i32);
        }
    }
}

/// Reads what a [`Writer`] wrote. Strings and bytes are copied, so they do not pin the batch.
pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    flexible: bool,
}

impl<'a> Reader<'a> {
    /// Reads the prefix, which is a key's record type or a value's version, and returns it with a reader for
    /// the rest. Prefixes from `first_flexible` up use the flexible encoding.
    pub fn open(mut bytes: &'a [u8], first_flexible: i16) -> Result<(i16, Self), Malformed> {
        let prefix = bytes.try_get_i16()?;
        Ok((prefix, Reader { rest: bytes, flexible: prefix >= first_flexible }))
    }

    pub fn i8(&mut self) -> Result<i8, Malformed> {
        Ok(self.rest.try_get_i8()?)
    }

    pub fn i16(&mut self) -> Result<i16, Malformed> {
        Ok(self.rest.try_get_i16()?)
    }

    pub fn i32(&mut self) -> Result<i32, Malformed> {
        Ok(self.rest.try_get_i32()?)
    }

    pub fn i64(&mut self) -> Result<i64, Malformed> {
        Ok(self.rest.try_get_i64()?)
    }

    pub fn uuid(&mut self) -> Result<Uuid, Malformed> {
        Ok(Uuid::from_u128(self.rest.try_get_u128()?))
    }

    pub fn string(&mut self) -> Result<String, Malformed> {
        self.nullable_string()?.ok_or(Malformed)
    }

    pub fn nullable_string(&mut self) -> Result<Option<String>, Malformed> {
        let length = match self.flexible {
            true => self.varint()?.checked_sub(1),
            false => usize::try_from(self.rest.try_get_i16()?).ok(),
        };
        length.map(|length| String::from_utf8(self.take(length)?.to_vec()).map_err(|_| Malformed)).transpose()
    }

    pub fn bytes(&mut self) -> Result<Bytes, Malformed> {
        let length = self.length()?;
        Ok(Bytes::copy_from_slice(self.take(length)?))
    }

    pub fn array<T, C: FromIterator<T>>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Result<T, Malformed>,
    ) -> Result<C, Malformed> {
        (0..self.length()?).map(|_| read(self)).collect()
    }

    /// Ends a struct, and returns its tagged field 0 if that is set.
    pub fn end(&mut self) -> Result<Option<Reader<'a>>, Malformed> {
        let mut fields = BTreeMap::new();
        for _ in 0..if self.flexible { self.varint()? } else { 0 } {
            let (tag, length) = (self.varint()?, self.varint()?);
            fields.insert(tag, Reader { rest: self.take(length)?, flexible: true });
        }
        Ok(fields.remove(&0))
    }

    pub fn varint(&mut self) -> Result<usize, Malformed> {
        get_unsigned(&mut self.rest).map(|value| value as usize).map_err(|_| Malformed)
    }

    fn length(&mut self) -> Result<usize, Malformed> {
        match self.flexible {
            true => self.varint()?.checked_sub(1).ok_or(Malformed),
            false => usize::try_from(self.i32()?).map_err(|_| Malformed),
        }
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        self.rest.split_off(..length).ok_or(Malformed)
    }
}
