//! The service that the listener calls. It knows nothing of Kafka.

use std::collections::HashSet;
use std::fmt;

use anyhow::{Result, bail};
use tokio::sync::watch;

use crate::Invoice;

#[derive(Clone, Default)]
pub struct Warehouse(watch::Sender<Books>);

#[derive(Default)]
struct Books {
    /// A set, because after a crash Kafka may bring an invoice twice.
    delivered: HashSet<usize>,
    jammed: HashSet<usize>,
}

impl Warehouse {
    /// One prize in 200 jams the conveyor the first time.
    pub async fn deliver(&self, invoice: &Invoice) -> Result<()> {
        if invoice.id % 200 == 7 && self.0.send_if_modified(|books| books.jammed.insert(invoice.id)) {
            bail!("the {} for {} jammed the conveyor", invoice.prize, invoice.user);
        }
        self.0.send_if_modified(|books| books.delivered.insert(invoice.id));
        Ok(())
    }

    pub fn delivered(&self) -> usize {
        self.0.borrow().delivered.len()
    }

    /// Resolves once `count` different invoices have been delivered.
    pub async fn has_delivered(&self, count: usize) {
        drop(self.0.subscribe().wait_for(|books| books.delivered.len() >= count).await);
    }
}

impl fmt::Display for Warehouse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let books = self.0.borrow();
        write!(
            f,
            "{} prizes delivered, {} of them at the second attempt",
            books.delivered.len(),
            books.jammed.len()
        )
    }
}
