//! Asks a value for its serde name, with a serializer that stops at the first thing that it is told.

use serde::ser::{self, Impossible};
use serde::{Serialize, Serializer};

#[derive(Debug, Clone, Copy)]
pub(super) enum Name {
    Struct(&'static str),
    Variant(&'static str),
    UnitVariant(&'static str),
}

impl Name {
    pub(super) fn of(value: &impl Serialize) -> Option<Self> {
        value.serialize(Probe).err()?.0
    }
}

struct Probe;

/// The probe's answer. It travels as an error, because that is what ends serialization.
#[derive(Debug, thiserror::Error)]
#[error("stopped at the type's name")]
struct Found(Option<Name>);

impl ser::Error for Found {
    fn custom<T>(_: T) -> Self {
        Self(None)
    }
}

type Never = Impossible<(), Found>;
type Str = &'static str;

macro_rules! stops {
    ($($method:ident $(<$value:ident>)? ($($argument:tt: $type:ty),*) -> $returned:ty = $name:expr;)*) => {$(
        fn $method $(<$value: Serialize + ?Sized>)? (self, $($argument: $type),*) -> Result<$returned, Found> {
            Err(Found($name))
        }
    )*};
}

macro_rules! nameless {
    ($($method:ident: $type:ty),*) => { stops!($($method(_: $type) -> () = None;)*); };
}

impl Serializer for Probe {
    type Ok = ();
    type Error = Found;
    type SerializeSeq = Never;
    type SerializeTuple = Never;
    type SerializeTupleStruct = Never;
    type SerializeTupleVariant = Never;
    type SerializeMap = Never;
    type SerializeStruct = Never;
    type SerializeStructVariant = Never;

    stops! {
        serialize_struct(name: Str, _: usize) -> Never = Some(Name::Struct(name));
        serialize_unit_variant(_: Str, _: u32, name: Str) -> () = Some(Name::UnitVariant(name));
        serialize_newtype_variant<T>(_: Str, _: u32, name: Str, _: &T) -> () = Some(Name::Variant(name));
        serialize_tuple_variant(_: Str, _: u32, name: Str, _: usize) -> Never = Some(Name::Variant(name));
        serialize_struct_variant(_: Str, _: u32, name: Str, _: usize) -> Never = Some(Name::Variant(name));
        serialize_newtype_struct<T>(_: Str, _: &T) -> () = None;
        serialize_tuple_struct(_: Str, _: usize) -> Never = None;
        serialize_seq(_: Option<usize>) -> Never = None;
        serialize_map(_: Option<usize>) -> Never = None;
        serialize_tuple(_: usize) -> Never = None;
        serialize_some<T>(_: &T) -> () = None;
        serialize_none() -> () = None;
        serialize_unit() -> () = None;
    }

    nameless! {
        serialize_bool: bool, serialize_char: char, serialize_str: &str, serialize_bytes: &[u8],
        serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64, serialize_f32: f32,
        serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64, serialize_f64: f64,
        serialize_unit_struct: Str
    }
}
