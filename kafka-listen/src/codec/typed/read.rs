//! Reads JSON as the struct or the variant that a type id names.

use serde::de::value::StrDeserializer;
use serde::de::{
    DeserializeOwned, DeserializeSeed, EnumAccess, Error as _, IgnoredAny, VariantAccess, Visitor,
};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};
use serde_json::de::StrRead;
use serde_json::{Error, Result};

pub(super) fn with_type_id<T: DeserializeOwned>(id: &str, json: &str) -> Result<T> {
    let mut body = serde_json::Deserializer::from_str(json);
    let value = T::deserialize(Identified { id, body: &mut body })?;
    body.end().map(|()| value)
}

struct Identified<'a, 'de> {
    id: &'a str,
    body: &'a mut serde_json::Deserializer<StrRead<'de>>,
}

impl<'de> Deserializer<'de> for Identified<'_, 'de> {
    type Error = Error;

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        visitor.visit_enum(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        if self.id != name {
            return Err(Error::custom(format!("its type is `{}`, expected `{name}`", self.id)));
        }
        self.body.deserialize_struct(name, fields, visitor)
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value> {
        Err(Error::custom(super::NO_NAME))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map identifier ignored_any
    }
}

impl<'de> EnumAccess<'de> for Identified<'_, 'de> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        Ok((seed.deserialize(StrDeserializer::<Error>::new(self.id))?, self))
    }
}

impl<'de> VariantAccess<'de> for Identified<'_, 'de> {
    type Error = Error;

    /// Any body will do, which is what lets `#[serde(other)]` take every other type.
    fn unit_variant(self) -> Result<()> {
        IgnoredAny::deserialize(self.body).map(drop)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self.body)
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value> {
        self.body.deserialize_tuple(length, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        self.body.deserialize_struct("", fields, visitor)
    }
}
