//! Record headers, kept in one flat buffer: for each, a length and a name, then a length and a value.

use std::fmt;

use bytes::{BufMut, Bytes, BytesMut};

/// The length that stands for a null.
pub(super) const NULL: u32 = u32::MAX;

/// The length of a key, value or header name, or [`NULL`].
#[inline]
pub(super) fn length_of(field: Option<&[u8]>) -> u32 {
    // Kafka's own lengths are 31 bits, and a record is refused long before it reaches them.
    field.map_or(NULL, |bytes| u32::try_from(bytes.len()).expect("a record's field is shorter than 4 GiB"))
}

#[inline]
pub(super) fn room_for_header(name: &[u8], value: Option<&[u8]>) -> usize {
    2 * size_of::<u32>() + name.len() + value.map_or(0, <[u8]>::len)
}

#[inline]
pub(super) fn write_header(buffer: &mut impl BufMut, name: &[u8], value: Option<&[u8]>) {
    for field in [Some(name), value] {
        buffer.put_u32_ne(length_of(field));
        buffer.put_slice(field.unwrap_or_default());
    }
}

/// A record's headers, in order. Cheap to clone.
///
/// As in Kafka, a name may repeat and need not be UTF-8, and a value may be null.
///
/// ```
/// # use kafka_listen::Headers;
/// let headers = Headers::new().with("hop", "a").with("hop", "b");
/// assert_eq!(headers.get_str("hop"), Some("b"));
/// assert_eq!(headers.get_all("hop").count(), 2);
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Headers {
    pub(super) encoded: Bytes,
}

impl Headers {
    /// No headers.
    pub const fn new() -> Self {
        Self { encoded: Bytes::new() }
    }

    /// Adds a header after the others.
    #[must_use]
    pub fn with(mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        self.append(name, value);
        self
    }

    /// Adds a header after the others, whether or not one has this name.
    pub fn append(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.extend([(name.as_ref(), Some(value.as_ref()))]);
    }

    /// Adds a header whose value is null.
    pub fn append_null(&mut self, name: impl AsRef<[u8]>) {
        self.extend([(name.as_ref(), None)]);
    }

    /// Adds a header in place of any that have this name.
    pub fn insert(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.remove(&name);
        self.append(name, value);
    }

    /// Removes every header with this name.
    pub fn remove(&mut self, name: impl AsRef<[u8]>) {
        if self.contains(&name) {
            *self = self.iter().filter(|(other, _)| *other != name.as_ref()).collect();
        }
    }

    /// The value of the last header with this name. `None` if there is none, or its value is null.
    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.iter().get(name)
    }

    /// As [`get`](Self::get), and `None` also if the value is not UTF-8.
    pub fn get_str(&self, name: impl AsRef<[u8]>) -> Option<&str> {
        self.iter().get_str(name)
    }

    /// The value of each header with this name, in order.
    pub fn get_all(&self, name: impl AsRef<[u8]>) -> impl Iterator<Item = Option<&[u8]>> {
        self.iter().get_all(name)
    }

    /// Whether a header has this name, even with a null value.
    pub fn contains(&self, name: impl AsRef<[u8]>) -> bool {
        self.iter().contains(name)
    }

    /// Each name and value, in order.
    #[inline]
    pub fn iter(&self) -> RawHeaders<'_> {
        RawHeaders { encoded: &self.encoded }
    }

    /// How many headers there are.
    pub fn len(&self) -> usize {
        self.iter().count()
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.encoded.is_empty()
    }
}

impl<'a> Extend<(&'a [u8], Option<&'a [u8]>)> for Headers {
    fn extend<I: IntoIterator<Item = (&'a [u8], Option<&'a [u8]>)>>(&mut self, headers: I) {
        // This copies only if the buffer is shared.
        let mut encoded = BytesMut::from(std::mem::take(&mut self.encoded));
        for (name, value) in headers {
            encoded.reserve(room_for_header(name, value));
            write_header(&mut encoded, name, value);
        }
        self.encoded = encoded.freeze();
    }
}

impl<'a> FromIterator<(&'a [u8], Option<&'a [u8]>)> for Headers {
    fn from_iter<I: IntoIterator<Item = (&'a [u8], Option<&'a [u8]>)>>(iter: I) -> Self {
        let mut headers = Self::new();
        headers.extend(iter);
        headers
    }
}

impl<'a> IntoIterator for &'a Headers {
    type Item = (&'a [u8], Option<&'a [u8]>);
    type IntoIter = RawHeaders<'a>;

    fn into_iter(self) -> RawHeaders<'a> {
        self.iter()
    }
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().fmt(f)
    }
}

/// Borrowed [`Headers`], and an iterator over their names and values.
#[derive(Clone, Default)]
pub struct RawHeaders<'a> {
    pub(super) encoded: &'a [u8],
}

impl<'a> RawHeaders<'a> {
    /// The value of the last header with this name. `None` if there is none, or its value is null.
    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&'a [u8]> {
        self.get_all(name).last().flatten()
    }

    /// As [`get`](Self::get), and `None` also if the value is not UTF-8.
    pub fn get_str(&self, name: impl AsRef<[u8]>) -> Option<&'a str> {
        str::from_utf8(self.get(name)?).ok()
    }

    /// The value of each header with this name, in order.
    pub fn get_all<N: AsRef<[u8]>>(&self, name: N) -> impl Iterator<Item = Option<&'a [u8]>> + use<'a, N> {
        self.clone().filter(move |(other, _)| *other == name.as_ref()).map(|(_, value)| value)
    }

    /// Whether a header has this name, even with a null value.
    pub fn contains(&self, name: impl AsRef<[u8]>) -> bool {
        self.get_all(name).next().is_some()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.encoded.is_empty()
    }

    /// `None` at the end, and `Some(None)` for a null.
    fn next_field(&mut self) -> Option<Option<&'a [u8]>> {
        let (length, rest) = self.encoded.split_first_chunk()?;
        self.encoded = rest;
        Some(match u32::from_ne_bytes(*length) {
            NULL => None,
            length => self.encoded.split_off(..length as usize),
        })
    }
}

impl<'a> Iterator for RawHeaders<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    fn next(&mut self) -> Option<Self::Item> {
        Some((self.next_field()??, self.next_field()?))
    }
}

impl fmt::Debug for RawHeaders<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = String::from_utf8_lossy;
        f.debug_map().entries(self.clone().map(|(name, value)| (text(name), value.map(text)))).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_of_a_name_counts_even_if_it_is_null() {
        let mut headers = Headers::new().with("a", "1").with("b", "").with("a", "2");
        assert_eq!(headers.get_str("a"), Some("2"));
        assert_eq!(headers.get("b"), Some(&b""[..]));
        headers.append_null("a");
        assert_eq!(headers.get("a"), None);
        assert!(headers.contains("a") && !headers.contains("c"));
        assert_eq!(headers.len(), 4);
    }

    #[test]
    fn insert_replaces_every_copy_and_leaves_clones_alone() {
        let original = Headers::new().with("a", "1").with("b", "2").with("a", "3");
        let mut changed = original.clone();
        changed.insert("a", "4");
        assert_eq!(changed, Headers::new().with("b", "2").with("a", "4"));
        assert_eq!(original.get_all("a").count(), 2);
    }
}
