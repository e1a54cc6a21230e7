//! How `consume` prints a record, by the properties of Kafka's console consumer.

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, ValueEnum};

use super::offsets_topic;
use crate::cli::json;
use crate::cli::output::note;
use crate::cli::properties::Property;
use crate::record::{RawRecord, TimestampType};

#[derive(Args)]
pub(super) struct FormatOptions {
    /// What is printed: print.timestamp, print.partition, print.offset, print.epoch, print.headers, print.key,
    /// print.value, key.separator, line.separator, headers.separator, null.literal
    #[arg(long, value_name = "KEY=VALUE", visible_alias = "property")]
    formatter_property: Vec<Property>,
    /// DefaultMessageFormatter, or OffsetsMessageFormatter for the commits in __consumer_offsets
    #[arg(long, value_name = "CLASS")]
    formatter: Option<String>,
    /// Kafka's String, ByteArray, Short, Integer, Long, Float or Double deserializer
    #[arg(long, value_name = "CLASS")]
    key_deserializer: Option<String>,
    /// The same, for values
    #[arg(long, value_name = "CLASS")]
    value_deserializer: Option<String>,
    /// Pass over a record that cannot be deserialized
    #[arg(long)]
    skip_message_on_error: bool,
}

pub(super) struct Format {
    style: Style,
    skips_errors: bool,
}

enum Style {
    Fields(Fields),
    Json,
    Commits,
}

/// What the `print.*` properties name, in the order that it is printed in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Field {
    Timestamp,
    Partition,
    Offset,
    Epoch,
    Headers,
    Key,
    Value,
}

struct Fields {
    shown: BTreeSet<Field>,
    between_fields: Vec<u8>,
    between_headers: Vec<u8>,
    after_record: Vec<u8>,
    null: Vec<u8>,
    key: Decoder,
    value: Decoder,
}

/// Makes text of a number, if it has the right length. `None` prints bytes as they are.
type Decoder = Option<fn(&[u8]) -> Option<String>>;

impl Format {
    pub(super) fn new(options: &FormatOptions, json: bool) -> Result<Self> {
        let fields = Fields::new(options)?;
        let style = match options.formatter.as_deref().map(simple_name) {
            Some("OffsetsMessageFormatter") => Style::Commits,
            None | Some("DefaultMessageFormatter") if json => Style::Json,
            None | Some("DefaultMessageFormatter") => Style::Fields(fields),
            Some(other) => {
                bail!("--formatter takes DefaultMessageFormatter or OffsetsMessageFormatter, not `{other}`")
            }
        };
        Ok(Self { style, skips_errors: options.skip_message_on_error })
    }

    /// Adds all of a record to `buffer`, or none of it.
    pub(super) fn push(&self, record: RawRecord<'_>, buffer: &mut Vec<u8>) -> Result<()> {
        let length = buffer.len();
        let pushed = match &self.style {
            Style::Fields(fields) => fields.push(record, buffer),
            Style::Json => Ok(json::push_line(buffer, &json::JsonRecord::from(record))?),
            Style::Commits => offsets_topic::push(record, buffer),
        };
        let Err(error) = pushed else { return Ok(()) };
        buffer.truncate(length);
        let error =
            anyhow!("offset {} of {}-{}: {error:#}", record.offset(), record.topic(), record.partition());
        if self.skips_errors {
            note(format_args!("warning: passing over {error}"));
            return Ok(());
        }
        Err(error)
    }
}

impl Fields {
    fn new(options: &FormatOptions) -> Result<Self> {
        let mut fields = Self {
            shown: [Field::Value].into(),
            between_fields: "\t".into(),
            between_headers: ",".into(),
            after_record: "\n".into(),
            null: "null".into(),
            key: options.key_deserializer.as_deref().map_or(Ok(None), decoder)?,
            value: options.value_deserializer.as_deref().map_or(Ok(None), decoder)?,
        };
        for property in &options.formatter_property {
            let field =
                property.key.strip_prefix("print.").and_then(|name| Field::from_str(name, false).ok());
            match (property.key.as_str(), field) {
                (_, Some(field)) if property.flag()? => _ = fields.shown.insert(field),
                (_, Some(field)) => _ = fields.shown.remove(&field),
                ("key.separator", _) => fields.between_fields = property.bytes(),
                ("headers.separator", _) => fields.between_headers = property.bytes(),
                ("line.separator", _) => fields.after_record = property.bytes(),
                ("null.literal", _) => fields.null = property.bytes(),
                ("key.deserializer", _) => fields.key = decoder(&property.value)?,
                ("value.deserializer", _) => fields.value = decoder(&property.value)?,
                (other, _) => bail!(
                    "`{other}` is not a formatter property (--help lists them); client settings go in --consumer-property"
                ),
            }
        }
        Ok(fields)
    }

    fn push(&self, record: RawRecord<'_>, buffer: &mut Vec<u8>) -> Result<()> {
        for (index, field) in self.shown.iter().enumerate() {
            if index > 0 {
                buffer.extend(&self.between_fields);
            }
            match field {
                Field::Timestamp => match record.timestamp_type() {
                    TimestampType::NotAvailable => buffer.extend(b"NO_TIMESTAMP"),
                    TimestampType::CreateTime => write!(buffer, "CreateTime:{}", record.timestamp())?,
                    TimestampType::LogAppendTime => write!(buffer, "LogAppendTime:{}", record.timestamp())?,
                },
                Field::Partition => write!(buffer, "Partition:{}", record.partition())?,
                Field::Offset => write!(buffer, "Offset:{}", record.offset())?,
                Field::Epoch if record.leader_epoch() < 0 => buffer.extend(b"Epoch:NOT_PRESENT"),
                Field::Epoch => write!(buffer, "Epoch:{}", record.leader_epoch())?,
                Field::Headers if record.headers().is_empty() => buffer.extend(b"NO_HEADERS"),
                Field::Headers => {
                    for (index, (name, value)) in record.headers().enumerate() {
                        let separator = if index > 0 { &self.between_headers[..] } else { &[] };
                        [separator, name, b":", value.unwrap_or(&self.null)]
                            .iter()
                            .for_each(|part| buffer.extend(*part));
                    }
                }
                Field::Key => self.push_part(record.key(), self.key, buffer).context("its key")?,
                Field::Value => self.push_part(record.value(), self.value, buffer).context("its value")?,
            }
        }
        buffer.extend(&self.after_record);
        Ok(())
    }

    fn push_part(&self, part: Option<&[u8]>, decoder: Decoder, buffer: &mut Vec<u8>) -> Result<()> {
        match (part, decoder) {
            (None, _) => buffer.extend(&self.null),
            (Some(bytes), None) => buffer.extend(bytes),
            (Some(bytes), Some(decode)) => {
                let text = decode(bytes)
                    .with_context(|| format!("{} bytes do not suit the deserializer", bytes.len()))?;
                buffer.extend(text.as_bytes());
            }
        }
        Ok(())
    }
}

fn decoder(class: &str) -> Result<Decoder> {
    macro_rules! big_endian {
        ($number:ty) => {
            Some(|bytes| Some(format!("{:?}", <$number>::from_be_bytes(bytes.try_into().ok()?))))
        };
    }
    Ok(match simple_name(class).trim_end_matches("Deserializer") {
        "String" | "ByteArray" | "Bytes" => None,
        "Short" => big_endian!(i16),
        "Integer" => big_endian!(i32),
        "Long" => big_endian!(i64),
        "Float" => big_endian!(f32),
        "Double" => big_endian!(f64),
        _ => bail!("`{class}` is not one of the deserializers that --help lists"),
    })
}

/// A Java class's name without its package.
fn simple_name(class: &str) -> &str {
    class.trim().rsplit(['.', '$']).next().unwrap_or_default()
}
