//! TLS listeners, SASL users, ACLs, and what a test's clients need to connect.

use std::sync::Arc;
use std::time::Duration;

use super::{Cluster, ClusterBuilder};
use crate::acl::{Acl, Authorizer};
use crate::clock::real_time;
use crate::config::{Listener, STANDARD_AUTHORIZER, Settings};
use crate::error::{Error, Result};
use crate::net::ListenerSecurity;
#[cfg(feature = "tls")]
use crate::security::{CertificateAuthority, ClientCertificate};
use crate::security::{Credential, Password, SaslConfig, ScramMechanism, unsecured_token};

/// The security that the builder was asked for.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct SecurityOptions {
    tls: bool,
    #[cfg(feature = "tls")]
    client_certificates: bool,
    sasl: bool,
}

impl SecurityOptions {
    /// The listener name for a broker that has no `listeners` setting. `None` means the default plaintext
    /// listener.
    pub fn listener_name(self) -> Option<&'static str> {
        match (self.tls, self.sasl) {
            (false, false) => None,
            (true, false) => Some("SSL"),
            (false, true) => Some("SASL_PLAINTEXT"),
            (true, true) => Some("SASL_SSL"),
        }
    }

    /// Fails if TLS or SASL was asked for but no listener has it, so that a test cannot run on plaintext by
    /// mistake.
    pub fn check(self, listeners: &[Listener]) -> Result<()> {
        if self.tls && !listeners.iter().any(|listener| listener.protocol.has_tls()) {
            return Err(Error::config("listeners", "has no SSL or SASL_SSL listener, but TLS was asked for"));
        }
        if self.sasl && !listeners.iter().any(|listener| listener.protocol.has_sasl()) {
            return Err(Error::config("listeners", "has no SASL listener, but SASL or a user was asked for"));
        }
        Ok(())
    }
}

impl ClusterBuilder {
    /// Makes clients speak TLS. The brokers' certificates come from a test authority, which clients trust
    /// through [`Cluster::ca_file`]. Needs the cargo feature `tls`.
    #[cfg(feature = "tls")]
    pub fn tls(mut self) -> Self {
        self.security.tls = true;
        self
    }

    /// Like [`tls`](Self::tls), and each TLS listener also requires a client certificate, such as one from
    /// [`Cluster::client_certificate`].
    #[cfg(feature = "tls")]
    pub fn mutual_tls(mut self) -> Self {
        self.security.client_certificates = true;
        self.tls()
    }

    /// Makes clients authenticate, with PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER.
    /// `sasl.enabled.mechanisms` narrows that down.
    pub fn sasl(mut self) -> Self {
        self.security.sasl = true;
        self
    }

    /// Turns on [`sasl`](Self::sasl), with this user for PLAIN and both kinds of SCRAM.
    ///
    /// ```
    /// # fn main() -> broker_sim::Result<()> {
    /// let cluster = broker_sim::Cluster::builder().user("alice", "secret").start()?;
    /// assert_eq!(cluster.bootstrap_servers(), cluster.bootstrap_servers_of("SASL_PLAINTEXT")?);
    /// # Ok(()) }
    /// ```
    pub fn user(mut self, name: impl Into<String>, password: impl Into<String>) -> Self {
        self.users.push((name.into(), Password(password.into())));
        self.sasl()
    }

    /// Denies every client operation that no [`Acl`] allows. Calls on the [`Cluster`] itself are never
    /// denied.
    ///
    /// This sets `authorizer.class.name`. The settings `super.users` and `allow.everyone.if.no.acl.found`
    /// make exceptions.
    ///
    /// ```
    /// # fn main() -> broker_sim::Result<()> {
    /// use broker_sim::{Acl, Cluster, Operation, Resource};
    ///
    /// let cluster = Cluster::builder().topic("orders", 1, 1).enforce_acls().start()?;
    /// cluster.add_acl(Acl::allow("ANONYMOUS", Operation::Write, Resource::Topic("orders")))?;
    /// # Ok(()) }
    /// ```
    pub fn enforce_acls(self) -> Self {
        self.config("authorizer.class.name", STANDARD_AUTHORIZER)
    }
}

impl Cluster {
    /// The value of `bootstrap.servers` for the clients of one listener, such as `"SASL_SSL"`.
    pub fn bootstrap_servers_of(&self, listener: &str) -> Result<String> {
        let name = listener.to_ascii_uppercase();
        let addresses: Vec<_> =
            self.brokers().into_iter().filter_map(|mut it| it.listeners.remove(&name)).collect();
        if addresses.is_empty() {
            return Err(Error::Invalid(format!("no broker has a listener named {listener:?}")));
        }
        Ok(addresses.join(","))
    }

    /// Adds a user for PLAIN and SCRAM, or changes a password. Open connections go on until their sessions end.
    ///
    /// The SCRAM credentials are kept in the data folder. The PLAIN password is not.
    pub fn set_password(&self, user: &str, password: &str) -> Result<()> {
        if user.is_empty() || password.is_empty() {
            return Err(Error::Invalid("a user needs a name and a password".to_owned()));
        }
        let salt = uuid::Uuid::new_v4().into_bytes();
        self.set_credentials(user, |mechanism| Some(Credential::from_password(mechanism, &salt, password)))?;
        self.passwords.set(user, Some(Password(password.to_owned())));
        Ok(())
    }

    /// Removes the password and SCRAM credentials that [`set_password`](Cluster::set_password) or
    /// [`ClusterBuilder::user`] gave a user.
    pub fn remove_user(&self, user: &str) -> Result<()> {
        let had_credentials = self.metadata().credentials().any(|(name, ..)| name == user);
        self.set_credentials(user, |_| None)?;
        let was_known = self.passwords.set(user, None) || had_credentials;
        was_known.then_some(()).ok_or_else(|| Error::Invalid(format!("there is no user {user:?}")))
    }

    /// An OAUTHBEARER token for any user, which expires after `lifetime` of real time. It is an unsecured JSON
    /// Web Token, as Kafka accepts by default.
    pub fn bearer_token(&self, user: &str, lifetime: Duration) -> String {
        unsecured_token(user, real_time().saturating_add(lifetime))
    }

    /// The PEM certificate of the test authority: librdkafka's `ssl.ca.location`, and Java's
    /// `ssl.truststore.location` with `ssl.truststore.type=PEM`. It lasts as long as the data folder.
    #[cfg(feature = "tls")]
    pub fn ca_file(&self) -> Result<std::path::PathBuf> {
        Ok(self.authority()?.file.clone())
    }

    /// Makes a key, and a certificate for `CN=<name>` from the test authority.
    #[cfg(feature = "tls")]
    pub fn client_certificate(&self, name: &str) -> Result<ClientCertificate> {
        self.authority()?.issue_to_client(name)
    }

    /// `host` is the listener's advertised host.
    pub(super) fn listener_security(
        &self,
        settings: &Settings,
        listener: &Listener,
        host: &str,
    ) -> Result<ListenerSecurity> {
        let Listener { name, protocol, .. } = listener;
        if protocol.has_tls() && !cfg!(feature = "tls") {
            let reason =
                format!("has {name} speak TLS on {host}, which needs broker-sim's cargo feature \"tls\"");
            return Err(Error::config("listeners", reason));
        }
        Ok(ListenerSecurity {
            name: name.as_str().into(),
            #[cfg(feature = "tls")]
            tls: protocol.has_tls().then(|| self.acceptor(settings, name, host)).transpose()?,
            sasl: protocol.has_sasl().then(|| Arc::new(SaslConfig::new(settings, name, &self.passwords))),
        })
    }

    #[cfg(feature = "tls")]
    fn acceptor(&self, settings: &Settings, listener: &str, host: &str) -> Result<tokio_rustls::TlsAcceptor> {
        let settings = settings.of_listener(listener);
        let client_auth =
            if self.security.client_certificates { "required" } else { settings.text("ssl.client.auth") };
        crate::security::acceptor(&settings, client_auth, host, || self.authority())
    }

    /// The test certificate authority, which is opened or created on first use.
    #[cfg(feature = "tls")]
    fn authority(&self) -> Result<Arc<CertificateAuthority>> {
        let mut held = self.authority.lock();
        let authority = held
            .take()
            .map_or_else(|| CertificateAuthority::open(self.data_dir().join("tls")).map(Arc::new), Ok)?;
        Ok(held.insert(authority).clone())
    }

    fn set_credentials(
        &self,
        user: &str,
        credential: impl Fn(ScramMechanism) -> Option<Credential>,
    ) -> Result<()> {
        // Hashing is slow, so do it before taking the controller's lock.
        let credentials = ScramMechanism::ALL.map(|mechanism| (mechanism, credential(mechanism)));
        Ok(self.shared.control(|controller| {
            credentials
                .into_iter()
                .try_for_each(|(mechanism, it)| controller.set_credential(user, mechanism, it))
        })??)
    }

    /// Every ACL.
    pub fn acls(&self) -> Vec<Acl> {
        self.metadata().acls.iter().cloned().collect()
    }

    /// Adds an ACL, which holds from the next request on. Fails unless ACLs are
    /// [enforced](ClusterBuilder::enforce_acls), so that no test relies on a denial that would not happen.
    pub fn add_acl(&self, acl: Acl) -> Result<()> {
        if Authorizer::new(&self.settings.cluster).is_none() {
            return Err(Error::Invalid(
                "ACLs are not enforced: start with enforce_acls() or --enforce-acls".to_owned(),
            ));
        }
        Ok(self.shared.control(|controller| controller.add_acl(acl))??)
    }

    /// Removes the ACL that equals this one. Fails if there is none.
    pub fn remove_acl(&self, acl: &Acl) -> Result<()> {
        let was_there = self.shared.control(|controller| controller.remove_acl(acl))?;
        was_there.then_some(()).ok_or_else(|| Error::Invalid(format!("there is no such ACL as {acl:?}")))
    }
}
