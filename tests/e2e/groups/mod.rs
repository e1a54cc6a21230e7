//! Groups and their offsets, under plain librdkafka consumers.

mod membership;
mod offsets;
