//! `topics`, modelled on `kafka-topics`.

mod describe;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Args, value_parser};
use serde_json::json;

use super::connection::Connection;
use super::output::Output;
use super::properties::Property;
use super::selection::{Selection, topic_name};
use crate::admin::Admin;
use crate::client::admin::TopicLayouts;
use crate::config::NewTopic;
use crate::record::TopicName;

#[derive(Args)]
#[command(group = ArgGroup::new("action").required(true))]
pub(super) struct TopicsCommand {
    /// Print the names of topics
    #[arg(long, group = "action")]
    list: bool,
    /// Print the partitions, replicas and settings of topics
    #[arg(long, group = "action")]
    describe: bool,
    /// Create a topic
    #[arg(long, group = "action", requires = "topic")]
    create: bool,
    /// Add partitions
    #[arg(long, group = "action", requires_all = ["topic", "partitions"])]
    alter: bool,
    /// Delete topics
    #[arg(long, group = "action", requires = "topic")]
    delete: bool,

    /// A name. Except with --create, also several with commas between them, or a regular expression
    #[arg(long, short)]
    topic: Option<String>,
    /// The number of partitions, in all [default: the cluster's]
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    #[arg(conflicts_with_all = ["list", "describe", "delete"])]
    partitions: Option<i32>,
    /// The number of replicas [default: the cluster's]
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..=32767))]
    #[arg(conflicts_with_all = ["list", "describe", "delete", "alter", "replica_assignment"])]
    replication_factor: Option<i32>,
    /// The brokers of every partition, as in 0:1,1:2,2:0
    #[arg(long, value_name = "IDS", value_delimiter = ',', value_parser = replicas)]
    #[arg(conflicts_with_all = ["list", "describe", "delete"])]
    replica_assignment: Vec<Replicas>,
    /// A setting of the new topic, such as retention.ms=3600000
    #[arg(long, value_name = "KEY=VALUE", conflicts_with_all = ["list", "describe", "delete", "alter"])]
    config: Vec<Property>,
    /// With --create, a topic that exists is no error
    #[arg(long, conflicts_with_all = ["list", "describe", "delete", "alter"])]
    if_not_exists: bool,
    /// A topic that does not exist is no error
    #[arg(long, conflicts_with_all = ["list", "create"])]
    if_exists: bool,
    /// Leave out Kafka's own topics
    #[arg(long, conflicts_with_all = ["create", "alter", "delete"])]
    exclude_internal: bool,
    #[command(flatten)]
    only: describe::DescribeFilter,
}

/// The brokers of one partition.
#[derive(Clone)]
struct Replicas(Vec<i32>);

fn replicas(text: &str) -> Result<Replicas> {
    let ids = text.split(':').map(|id| id.trim().parse()).collect::<Result<_, _>>();
    ids.map(Replicas).context("write broker ids with colons between them")
}

impl TopicsCommand {
    pub(super) async fn run(self, connection: &Connection, out: Output) -> Result<()> {
        let given = self.topic.as_deref();
        if self.create {
            return self.create(topic_name(given.unwrap_or_default())?, connection, out).await;
        }
        let selection = Selection::names_or_pattern(given.unwrap_or(".*")).context("cannot use --topic")?;
        let admin = connection.admin().await?;
        if self.list && !self.exclude_internal {
            return list(selection.listed(&admin).await?, out);
        }

        let mut found = selection.find(&admin).await?;
        // A pattern that is too wide must not alter or delete `__consumer_offsets` and the other internal topics.
        let spares_internal = (self.alter || self.delete) && matches!(selection, Selection::Pattern(..));
        found.retain(|_, layout| !(layout.is_internal && (self.exclude_internal || spares_internal)));
        if let Some(missing) =
            selection.missing(&found).filter(|_| given.is_some() && !self.list && !self.if_exists)
        {
            return Err(missing.into());
        }
        if self.list {
            list(found.into_keys().collect(), out)
        } else if self.describe {
            describe::print(&admin, found, &self.only, out).await
        } else if self.alter {
            self.grow(&admin, &found, out).await
        } else {
            admin.delete(&found).await?;
            out.print(&json!({ "deleted": Vec::from_iter(found.keys()) }), String::new)
        }
    }

    async fn create(&self, name: TopicName, connection: &Connection, out: Output) -> Result<()> {
        let placement = self.placement()?;
        let placed = i32::try_from(placement.len()).ok().filter(|count| *count > 0);
        let topic = NewTopic {
            partitions: self.partitions.or(placed),
            replicas: self.replication_factor,
            config: self.config.iter().map(|it| (it.key.clone(), it.value.trim().to_owned())).collect(),
            name: name.clone(),
        };
        let created = connection.admin().await?.create_new(topic, placement).await?;
        ensure!(created || self.if_not_exists, "topic `{name}` already exists");
        let text = || if created { format!("Created topic {name}.\n") } else { String::new() };
        out.print(&json!({ "created": Vec::from_iter(created.then_some(&name)) }), text)
    }

    async fn grow(&self, admin: &Admin, topics: &TopicLayouts, out: Output) -> Result<()> {
        let (total, placement) = (usize::try_from(self.partitions.unwrap_or_default())?, self.placement()?);
        if let Some((name, layout)) = topics.iter().find(|(_, layout)| layout.partitions.len() >= total) {
            bail!(
                "topic `{name}` already has {} partitions; --partitions is the new total, and can only go up",
                layout.partitions.len()
            );
        }
        for (name, layout) in topics {
            let added = placement.iter().skip(layout.partitions.len()).cloned().collect();
            admin.grow(name.clone(), total, added).await?;
        }
        out.print(&json!({ "altered": Vec::from_iter(topics.keys()), "partitions": total }), String::new)
    }

    fn placement(&self) -> Result<Vec<Vec<i32>>> {
        let placed = self.replica_assignment.len();
        if let Some(total) =
            self.partitions.filter(|total| placed > 0 && usize::try_from(*total) != Ok(placed))
        {
            bail!("--replica-assignment has {placed} partitions, and --partitions says {total}");
        }
        Ok(self.replica_assignment.iter().map(|Replicas(ids)| ids.clone()).collect())
    }
}

fn list(mut names: Vec<TopicName>, out: Output) -> Result<()> {
    names.sort_unstable();
    out.print(&names, || names.iter().map(|name| format!("{name}\n")).collect())
}
