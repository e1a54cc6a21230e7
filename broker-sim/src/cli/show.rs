//! The endpoint's replies, as tables.

use std::collections::BTreeMap;
use std::fmt::Display;

use humantime::format_duration;
use serde_json::from_str;

use super::output::table;
use crate::control::{Call, Data, ShownRecord, Status};
use crate::{Acl, BrokerInfo, GroupInfo, PartitionInfo, ReplicaInfo, TopicInfo, TransactionInfo};

/// The lines to print for a call's reply. Faults and waits print nothing.
pub(super) fn lines(call: &Call, reply: &str) -> serde_json::Result<Vec<String>> {
    Ok(match call {
        Call::Status {} => status(&from_str(reply)?),
        Call::Topic { .. } => topic(&from_str(reply)?),
        Call::Partition { topic, .. } => partitions([(topic, &from_str(reply)?)]),
        Call::Replica { .. } => replica(&from_str(reply)?),
        Call::Records(_) => records(&from_str::<Vec<_>>(reply)?),
        Call::Groups {} => groups(&from_str::<Vec<_>>(reply)?),
        Call::Group { .. } => group(&from_str(reply)?),
        Call::AddBroker {} => brokers(&[from_str(reply)?]),
        Call::Transactions {} => transactions(&from_str::<Vec<_>>(reply)?),
        Call::Acls {} => acls(&from_str::<Vec<_>>(reply)?),
        Call::BearerToken { .. } => vec![from_str(reply)?],
        #[cfg(feature = "tls")]
        Call::ClientCertificate { .. } => properties(&from_str(reply)?),
        _ => from_str::<serde_json::Map<_, _>>(reply).map(|_| Vec::new())?,
    })
}

macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}

fn status(status: &Status) -> Vec<String> {
    let mut summary = vec![format!("bootstrap.servers={}", status.bootstrap_servers)];
    if status.pending_request_faults > 0 {
        summary.push(format!("{} request(s) have yet to meet a fault", status.pending_request_faults));
    }
    let all = status
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|partition| (&topic.name, partition)));
    sections([summary, brokers(&status.brokers), partitions(all)])
}

fn brokers(brokers: &[BrokerInfo]) -> Vec<String> {
    let rows = brokers.iter().map(|broker| {
        let state = match (broker.running, broker.fenced) {
            (false, _) => "down",
            (true, true) => "fenced",
            (true, false) => "running",
        };
        let faults = [
            broker.isolated.then(|| "isolated".to_owned()),
            (!broker.cut_from.is_empty()).then(|| format!("cut from {}", list(&broker.cut_from, ","))),
            (!broker.follower_delay.is_zero())
                .then(|| format!("slow follower {}", format_duration(broker.follower_delay))),
            (!broker.latency.is_zero()).then(|| format!("latency {}", format_duration(broker.latency))),
            broker.disk_full.then(|| "disk full".to_owned()),
        ];
        row![
            broker.id,
            broker.address,
            or_dash(broker.rack.as_ref()),
            state,
            list(faults.iter().flatten(), "; ")
        ]
    });
    table("BROKER ADDRESS RACK STATE FAULTS", rows)
}

fn topic(topic: &TopicInfo) -> Vec<String> {
    sections([
        partitions(topic.partitions.iter().map(|partition| (&topic.name, partition))),
        properties(&topic.configs),
    ])
}

fn partitions<'a>(partitions: impl IntoIterator<Item = (&'a String, &'a PartitionInfo)>) -> Vec<String> {
    let rows = partitions.into_iter().map(|(topic, it)| {
        let offset = |offset| or_dash(it.leader.map(|_| offset));
        let (replicas, isr) = (list(&it.replicas, ","), list(&it.isr, ","));
        let (start, committed) = (offset(it.start_offset), offset(it.high_watermark));
        row![topic, it.partition, or_dash(it.leader), it.leader_epoch, replicas, isr, start, committed]
    });
    table("TOPIC PARTITION LEADER EPOCH REPLICAS ISR START HIGH-WATERMARK", rows)
}

fn replica(it: &ReplicaInfo) -> Vec<String> {
    let role = if it.leads { "leader" } else { "follower" };
    let offsets = row![it.start_offset, it.high_watermark, it.end_offset, it.flushed_offset];
    let cells = [
        row![it.broker, role, it.leader_epoch],
        offsets,
        row![it.segments, it.size_bytes, it.path.display()],
    ];
    table("BROKER ROLE EPOCH START HIGH-WATERMARK END FLUSHED SEGMENTS BYTES FOLDER", [cells.concat()])
}

fn records(records: &[ShownRecord]) -> Vec<String> {
    let data = |data: &Option<Data>| match data {
        None => "null".to_owned(),
        Some(Data::Text(text)) => text.clone(),
        Some(Data::Binary { base64 }) => format!("base64:{base64}"),
    };
    let rows = records.iter().map(|it| {
        let headers = list(it.headers.iter().map(|(name, value)| format!("{name}={}", data(value))), ",");
        row![it.partition, it.offset, it.timestamp, headers, data(&it.key), data(&it.value)]
    });
    table("PARTITION OFFSET TIMESTAMP HEADERS KEY VALUE", rows)
}

fn groups(groups: &[GroupInfo]) -> Vec<String> {
    let rows = groups
        .iter()
        .map(|it| row![it.id, it.protocol, it.state, it.coordinator, it.members.len(), it.lag()]);
    table("GROUP PROTOCOL STATE COORDINATOR MEMBERS LAG", rows)
}

fn group(group: &GroupInfo) -> Vec<String> {
    let members = group.members.iter().map(|member| {
        row![
            member.id,
            member.client_id,
            or_dash(member.instance_id.as_ref()),
            partition_names(&member.partitions)
        ]
    });
    let offsets = group.offsets.iter().map(|it| row![it.topic, it.partition, it.offset, or_dash(it.lag)]);
    sections([
        groups(std::slice::from_ref(group)),
        table("MEMBER CLIENT INSTANCE PARTITIONS", members),
        table("TOPIC PARTITION COMMITTED LAG", offsets),
    ])
}

fn transactions(transactions: &[TransactionInfo]) -> Vec<String> {
    let rows = transactions.iter().map(|it| {
        row![
            it.id,
            it.state,
            it.coordinator,
            it.producer_id,
            it.producer_epoch,
            partition_names(&it.partitions)
        ]
    });
    table("ID STATE COORDINATOR PRODUCER EPOCH PARTITIONS", rows)
}

fn partition_names(partitions: &[(String, i32)]) -> String {
    list(partitions.iter().map(|(topic, partition)| format!("{topic}-{partition}")), ",")
}

fn acls(acls: &[Acl]) -> Vec<String> {
    let rows = acls.iter().map(|it| {
        row![it.permission, it.principal, it.host, it.operation, it.resource_type, it.pattern, it.name]
    });
    table("PERMISSION PRINCIPAL HOST OPERATION RESOURCE PATTERN NAME", rows)
}

fn properties(values: &BTreeMap<String, String>) -> Vec<String> {
    values.iter().map(|(name, value)| format!("{name}={value}")).collect()
}

fn sections<const N: usize>(sections: [Vec<String>; N]) -> Vec<String> {
    let filled: Vec<_> = sections.into_iter().filter(|lines| !lines.is_empty()).collect();
    filled.join(&String::new())
}

fn list(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    or_dash((!items.is_empty()).then(|| items.join(separator)))
}

fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}
