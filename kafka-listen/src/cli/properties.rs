//! `KEY=VALUE` options.

use std::str::FromStr;

use anyhow::{Result, bail};

#[derive(Debug, Clone)]
pub(super) struct Property {
    pub(super) key: String,
    pub(super) value: String,
}

impl FromStr for Property {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
        Ok(Self { key: key.trim().to_owned(), value: value.to_owned() })
    }
}

impl Property {
    pub(super) fn flag(&self) -> Result<bool> {
        match self.value.trim().to_ascii_lowercase().parse() {
            Ok(flag) => Ok(flag),
            Err(_) => bail!("`{}` takes true or false, not {:?}", self.key, self.value),
        }
    }

    pub(super) fn bytes(&self) -> Vec<u8> {
        self.value.clone().into_bytes()
    }
}
