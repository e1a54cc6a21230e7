//! JSON whose type is named in a header, as Spring's JSON serializer writes it.

mod name;
mod read;
#[cfg(test)]
mod tests;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::name::Name;
use super::common::{Part, derefs_to_inner};
use super::decode::{Decode, DecodeContext, DecodeError};
use super::encode::{Encode, EncodeContext, EncodeError};
use super::json::json_text;

/// JSON with its type in the `__TypeId__` header (for a key, `__Key_TypeId__`), as Spring writes and reads it.
///
/// The type id is the serde name of a struct, or of an enum's variant. So an enum dispatches on the header:
///
/// ```
/// # use kafka_listen::prelude::*;
/// # use serde::{Deserialize, Serialize};
/// #[derive(Serialize, Deserialize)]
/// enum Event {
///     #[serde(rename = "order", alias = "com.example.Order")]
///     Order { dish: String },
///     #[serde(rename = "cancel")]
///     Cancel { reason: String },
///     /// Without this, any other type is an undecodable record.
///     #[serde(other)]
///     Other,
/// }
///
/// #[kafka_listener(topic = "events", group = "kitchen")]
/// async fn on_event(Typed(event): Typed<Event>) {
///     if let Event::Order { dish } = event {
///         println!("cooking {dish}");
///     }
/// }
/// ```
///
/// The body is the variant's content alone: here `{"dish":"soup"}`. A struct accepts only its own name.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Typed<T>(pub T);

derefs_to_inner!(Typed);

const NO_NAME: &str =
    "`Typed` takes a struct with named fields, or an enum in serde's default representation";

fn header_for(part: Part) -> &'static str {
    if part == Part::Key { "__Key_TypeId__" } else { "__TypeId__" }
}

impl<T: Serialize> Encode for Typed<T> {
    fn encode<'a>(
        &'a self,
        buffer: &'a mut Vec<u8>,
        context: &mut EncodeContext<'_>,
    ) -> Result<Option<&'a [u8]>, EncodeError> {
        let name = Name::of(&self.0).ok_or_else(|| EncodeError::new(NO_NAME))?;
        let (Name::Struct(id) | Name::Variant(id) | Name::UnitVariant(id)) = name;
        let header = header_for(context.part());
        context.headers_mut().insert(header, id);
        if let Name::UnitVariant(_) = name {
            return Ok(Some(b"{}"));
        }

        // serde_json writes a variant as `{"id":content}`. Writing the id first tells how long it is with its escapes.
        serde_json::to_writer(&mut *buffer, id).map_err(EncodeError::new)?;
        let id_length = buffer.len();
        buffer.clear();
        serde_json::to_writer(&mut *buffer, &self.0).map_err(EncodeError::new)?;
        Ok(Some(match name {
            Name::Struct(_) => buffer,
            _ => &buffer["{:".len() + id_length..buffer.len() - "}".len()],
        }))
    }
}

impl<T: DeserializeOwned + Send + 'static> Decode for Typed<T> {
    async fn decode(bytes: &[u8], context: &DecodeContext<'_>) -> Result<Self, DecodeError> {
        let header = header_for(context.part());
        let Some(id) = context.headers().get_str(header) else {
            return Err(DecodeError::new(format!("it has no `{header}` header in UTF-8")));
        };
        read::with_type_id(id, json_text(bytes)?).map(Self).map_err(DecodeError::new)
    }
}
