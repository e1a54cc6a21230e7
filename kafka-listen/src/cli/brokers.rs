//! `brokers`, with the columns of `kafka-cluster list-endpoints`.

use anyhow::Result;
use clap::Args;

use super::connection::Connection;
use super::output::Output;
use super::table::{Table, cell, row};
use crate::client::admin::BrokerInfo;

#[derive(Args)]
pub(super) struct BrokersCommand {
    /// List the brokers, which is the default
    #[arg(long = "list", hide = true)]
    _list: bool,
}

impl BrokersCommand {
    pub(super) async fn run(self, connection: &Connection, out: Output) -> Result<()> {
        let cluster = connection.admin().await?.cluster().await?;
        let row = |BrokerInfo { id, host, port, rack }: &BrokerInfo| {
            // Metadata lists only unfenced brokers, and no controllers.
            row![id, host, port, cell(rack.as_ref()), "unfenced", "broker"]
        };
        let heading = ["ID", "HOST", "PORT", "RACK", "STATE", "ENDPOINT_TYPE"];
        out.print(&cluster, || Table::new(out, &heading).lines(cluster.brokers.iter().map(row)))
    }
}
