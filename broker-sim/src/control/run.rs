//! Each [`Call`] is one call on the [`Cluster`].

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::call::Call;
use super::reply::{HttpError, JsonReply, reply};
use super::{records, wait};
use crate::{BrokerInfo, Cluster, Permission, Result, TopicInfo};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Status {
    pub bootstrap_servers: String,
    pub brokers: Vec<BrokerInfo>,
    pub topics: Vec<TopicInfo>,
    pub pending_request_faults: usize,
}

impl Call {
    /// Runs the call, and blocks until it is done. A wait ends early once `is_abandoned` returns true.
    pub(super) fn run(
        self,
        cluster: &Cluster,
        is_abandoned: &dyn Fn() -> bool,
    ) -> Result<JsonReply, HttpError> {
        match self {
            Call::Status {} => reply(Status {
                bootstrap_servers: cluster.bootstrap_servers(),
                brokers: cluster.brokers(),
                topics: cluster.topics(),
                pending_request_faults: cluster.pending_request_faults(),
            }),
            Call::Topic { topic } => reply(cluster.topic(&topic)?),
            Call::Partition { topic, partition } => reply(cluster.partition(&topic, partition)?),
            Call::Replica { topic, partition, broker } => reply(cluster.replica(&topic, partition, broker)?),
            Call::Records(wanted) => reply(records::read(cluster, &wanted)?),
            Call::Groups {} => reply(cluster.groups()?),
            Call::Transactions {} => reply(cluster.transactions()?),
            Call::Group { group } => reply(cluster.group(&group)?),

            Call::WaitTopic(it) => {
                reply(wait::until(cluster, it.timeout, is_abandoned, || it.check(cluster))?)
            }
            Call::WaitPartition(it) => {
                reply(wait::until(cluster, it.timeout, is_abandoned, || it.check(cluster))?)
            }
            Call::WaitGroup(it) => {
                reply(wait::until(cluster, it.timeout, is_abandoned, || it.check(cluster))?)
            }

            Call::Kill { broker } => done(cluster.kill(broker)),
            Call::Stop { broker } => done(cluster.stop(broker)),
            Call::Restart { broker } => done(cluster.restart(broker)),
            Call::PowerLoss { broker } => done(cluster.power_loss(broker)),
            Call::Isolate { broker } => done(cluster.isolate(broker)),
            Call::CutLink { broker, peer } => done(cluster.cut_link(broker, peer)),
            Call::SlowFollower { broker, delay } => done(cluster.slow_follower(broker, delay.0)),
            Call::Latency { broker, delay } => done(cluster.latency(broker, delay.0)),
            Call::DiskFull { broker } => done(cluster.disk_full(broker, true)),
            Call::Heal { broker } => done(cluster.heal(broker)),
            Call::FailNext { api, count, error } => done(cluster.fail_next(&api, count, &error)),
            Call::LoseNextReplies { api, count } => done(cluster.lose_next_replies(&api, count)),
            Call::ClearRequestFaults {} => {
                cluster.clear_request_faults();
                done(Ok(()))
            }
            Call::EvictMember { group, member } => done(cluster.evict_member(&group, &member)),
            Call::AdvanceTime { by } => done(cluster.advance_time(by.0)),

            Call::MoveLeader { topic, partition, broker } => {
                done(cluster.move_leader(&topic, partition, broker))
            }
            Call::ElectPreferredLeaders {} => done(cluster.elect_preferred_leaders()),
            Call::ElectUncleanLeader { topic, partition } => {
                done(cluster.elect_unclean_leader(&topic, partition))
            }
            Call::Reassign { topic, partition, replicas } => {
                done(cluster.reassign(&topic, partition, &replicas.0))
            }
            Call::CreateTopic { topic, partitions, replicas } => {
                done(cluster.create_topic(&topic, partitions, replicas))
            }
            Call::DeleteTopic { topic } => done(cluster.delete_topic(&topic)),
            Call::AddBroker {} => reply(cluster.broker(cluster.add_broker()?)?),

            Call::Acls {} => reply(cluster.acls()),
            Call::Allow(rule) => done(rule.apply(Permission::Allow, cluster)),
            Call::Deny(rule) => done(rule.apply(Permission::Deny, cluster)),
            Call::SetPassword { user, password } => done(cluster.set_password(&user, &password)),
            Call::RemoveUser { user } => done(cluster.remove_user(&user)),
            Call::BearerToken { user, lifetime } => reply(cluster.bearer_token(&user, lifetime.0)),
            #[cfg(feature = "tls")]
            Call::ClientCertificate { name } => reply(super::security::client_certificate(cluster, &name)?),
        }
    }
}

fn done(result: Result<()>) -> Result<JsonReply, HttpError> {
    result?;
    reply(json!({}))
}
