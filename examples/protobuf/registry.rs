//! Stands for the client of a schema registry. Its server is slow, and down for the first request.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;

#[derive(Clone)]
pub struct Registry(Arc<Client>);

struct Client {
    /// The name of each schema, by id.
    server: Vec<String>,
    server_is_up: AtomicBool,
    cache: Mutex<HashMap<u32, String>>,
}

impl Registry {
    pub fn with_schemas<const N: usize>(names: [&str; N]) -> Self {
        let server = names.map(str::to_owned).into();
        Self(Arc::new(Client { server, server_is_up: AtomicBool::new(false), cache: Mutex::default() }))
    }

    pub fn id_of(&self, name: &str) -> Option<u32> {
        (0..).zip(&self.0.server).find_map(|(id, schema)| (schema == name).then_some(id))
    }

    /// The name of the schema with this id, if there is one.
    pub async fn look_up(&self, id: u32) -> Result<Option<String>> {
        if let Some(cached) = self.0.cache.lock().get(&id) {
            return Ok(Some(cached.clone()));
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
        ensure!(self.0.server_is_up.swap(true, Relaxed), "the schema registry does not answer");
        let name = self.0.server.get(id as usize).cloned();
        self.0.cache.lock().extend(name.clone().map(|name| (id, name)));
        Ok(name)
    }
}
