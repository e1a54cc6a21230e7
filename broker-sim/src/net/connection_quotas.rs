//! The limits on how many connections a broker takes.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::config::Settings;
use crate::limits::MAX_CONNECTIONS;

/// How many connections a broker has.
#[derive(Default)]
pub(super) struct ConnectionQuotas {
    total: i64,
    by_address: HashMap<IpAddr, i64>,
}

/// Counts one connection against the limits until it is dropped.
pub(super) struct ConnectionPermit {
    quotas: Arc<Mutex<ConnectionQuotas>>,
    address: IpAddr,
}

impl ConnectionPermit {
    pub fn take(
        quotas: &Arc<Mutex<ConnectionQuotas>>,
        address: IpAddr,
        settings: &Settings,
    ) -> Result<ConnectionPermit, String> {
        let mut taken = quotas.lock();
        let limit = settings.long("max.connections").min(MAX_CONNECTIONS);
        if taken.total >= limit {
            return Err(format!("the broker has its limit of {limit} (max.connections)"));
        }
        let limit = settings.long("max.connections.per.ip");
        if taken.by_address.get(&address).copied().unwrap_or(0) >= limit {
            return Err(format!("the address has its limit of {limit} (max.connections.per.ip)"));
        }
        taken.total += 1;
        *taken.by_address.entry(address).or_default() += 1;
        Ok(ConnectionPermit { quotas: quotas.clone(), address })
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        let mut taken = self.quotas.lock();
        taken.total -= 1;
        if let Some(count @ 2..) = taken.by_address.remove(&self.address) {
            taken.by_address.insert(self.address, count - 1);
        }
    }
}
