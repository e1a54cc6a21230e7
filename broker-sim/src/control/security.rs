//! The arguments of the calls about ACLs, and the calls that need the feature `tls`.

use std::net::IpAddr;

use clap::Args;
use serde::{Deserialize, Serialize};

use crate::{Acl, Cluster, Error, Operation, Permission, Resource, Result};

/// An ACL but for its permission.
#[derive(Debug, Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rule {
    /// Such as alice, CN=alice, ANONYMOUS, or * for everyone
    user: String,
    /// Such as read, write, create, describe or all
    operation: Operation,
    /// On this topic, or * for all
    #[arg(long)]
    topic: Option<String>,
    /// On this group, or * for all
    #[arg(long)]
    group: Option<String>,
    /// On this transactional id, or * for all
    #[arg(long, value_name = "ID")]
    transactional_id: Option<String>,
    /// On the cluster
    #[arg(long)]
    #[serde(default)]
    cluster: bool,
    /// On every name that starts with the one given
    #[arg(long)]
    #[serde(default)]
    prefixed: bool,
    /// Only from this IP address
    #[arg(long)]
    host: Option<IpAddr>,
    /// Take this ACL back
    #[arg(long)]
    #[serde(default)]
    remove: bool,
}

impl Rule {
    pub(super) fn apply(&self, permission: Permission, cluster: &Cluster) -> Result<()> {
        let resources = [
            self.topic.as_deref().map(Resource::Topic),
            self.group.as_deref().map(Resource::Group),
            self.transactional_id.as_deref().map(Resource::TransactionalId),
            self.cluster.then_some(Resource::Cluster),
        ];
        let [resource] = resources.into_iter().flatten().collect::<Vec<_>>()[..] else {
            return Err(Error::Invalid(
                "an ACL is about exactly one of topic, group, transactional id and cluster".to_owned(),
            ));
        };
        let mut acl = Acl { permission, ..Acl::allow(&self.user, self.operation, resource) };
        if self.prefixed {
            acl = acl.prefixed();
        }
        if let Some(host) = self.host {
            acl = acl.only_from(host);
        }
        if self.remove { cluster.remove_acl(&acl) } else { cluster.add_acl(acl) }
    }
}

/// The files of a new client certificate, under the names of librdkafka's and Java's properties.
#[cfg(feature = "tls")]
pub(super) fn client_certificate(cluster: &Cluster, name: &str) -> Result<impl Serialize + use<>> {
    let made = cluster.client_certificate(name)?;
    Ok(std::collections::BTreeMap::from([
        ("ssl.ca.location", cluster.ca_file()?),
        ("ssl.certificate.location", made.certificate_file),
        ("ssl.key.location", made.key_file),
        ("ssl.keystore.location", made.keystore_file),
    ]))
}
