//! Reading a `server.properties` file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use java_properties::PropertiesIter;

use super::Overrides;
use crate::error::{Error, Result};

const MAX_FILE_BYTES: u64 = 1024 * 1024;

/// If a name occurs twice, the later value wins, as in Java.
pub(super) fn read(path: &Path) -> Result<Overrides> {
    let invalid = |reason: String| Error::Invalid(format!("{}: {reason}", path.display()));
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(Error::at(path))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(invalid(format!("a properties file can have at most {MAX_FILE_BYTES} bytes")));
    }
    let mut values = Overrides::new();
    PropertiesIter::new_with_encoding(bytes.as_slice(), encoding_rs::UTF_8)
        .read_into(|name, value| {
            values.insert(name, value.trim().to_owned());
        })
        .map_err(|error| invalid(error.to_string()))?;
    Ok(values)
}
