//! `brokers`, with the columns of `kafka-cluster list-endpoints`.

use anyhow::Result;
use clap::Args;

use super::table::{Table, cell};
use super::{Connection, Output};
use crate::client::admin::BrokerInfo;

#[derive(Args)]
pub(super) struct Brokers {
    /// What it does anyway
    #[arg(long = "list", hide = true)]
    _list: bool,
}

impl Brokers {
    pub(super) async fn run(self, connection: &Connection, out: Output) -> Result<()> {
        let cluster = connection.admin().await?.cluster().await?;
        let row = |BrokerInfo { id, host, port, rack }: &BrokerInfo| {
            // Clients are told of no others.
            let (state, kind) = ("unfenced".to_owned(), "broker".to_owned());
            vec![id.to_string(), host.clone(), port.to_string(), cell(rack.as_ref()), state, kind]
        };
        let heading = ["ID", "HOST", "PORT", "RACK", "STATE", "ENDPOINT_TYPE"];
        out.print(&cluster, || Table::new(out, &heading).lines(cluster.brokers.iter().map(row)))
    }
}
