//! A record is a zero byte, a schema id in four big-endian bytes, and the Protobuf message.

use kafka_listen::StateType;
use kafka_listen::prelude::*;

use crate::registry::Registry;

pub struct Proto<M>(pub M);

impl<M: prost::Name> Encode for Proto<M> {
    fn encode<'a>(
        &'a self,
        buffer: &'a mut Vec<u8>,
        context: &mut EncodeContext<'_>,
    ) -> Result<Option<&'a [u8]>, EncodeError> {
        // A send takes its place in line at once, so an encoder cannot wait. It uses ids that were registered at start.
        let id = context.state::<Registry>()?.id_of(&M::full_name());
        let id = id.ok_or_else(|| EncodeError::new(format!("{} is not registered", M::full_name())))?;
        buffer.push(0);
        buffer.extend(id.to_be_bytes());
        self.0.encode(buffer).map_err(EncodeError::new)?;
        Ok(Some(buffer))
    }
}

impl<M: prost::Name + Default + 'static> Decode for Proto<M> {
    async fn decode(bytes: &[u8], context: &DecodeContext<'_>) -> Result<Self, DecodeError> {
        let framed = bytes.strip_prefix(&[0]).and_then(<[u8]>::split_first_chunk);
        let (id, message) = framed.ok_or_else(|| DecodeError::new("it does not start with a schema id"))?;
        let id = u32::from_be_bytes(*id);

        // A registry that is down says nothing about the record, so that failure is transient and the record comes again.
        let schema = context.state::<Registry>()?.look_up(id).await.map_err(DecodeError::transient)?;
        if schema != Some(M::full_name()) {
            return Err(DecodeError::new(format!("schema {id} is not {}", M::full_name())));
        }
        M::decode(message).map(Self).map_err(DecodeError::new)
    }

    fn required_states() -> Vec<StateType> {
        vec![StateType::of::<Registry>()]
    }
}
