//! The settings of TLS, SASL and access control, including the overrides for a single listener.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::overrides::SettingError;
use super::settings::{Settings, SettingsView};
use super::table::Level;

pub(crate) const STANDARD_AUTHORIZER: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";

const LISTENER_PREFIX: &str = "listener.name.";
const MECHANISMS: [&str; 4] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SecurityProtocol {
    Plaintext,
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

impl SecurityProtocol {
    pub(super) fn from_name(name: &str) -> Option<Self> {
        match name.to_ascii_uppercase().as_str() {
            "PLAINTEXT" => Some(SecurityProtocol::Plaintext),
            "SSL" => Some(SecurityProtocol::Ssl),
            "SASL_PLAINTEXT" => Some(SecurityProtocol::SaslPlaintext),
            "SASL_SSL" => Some(SecurityProtocol::SaslSsl),
            _ => None,
        }
    }

    pub fn has_tls(self) -> bool {
        matches!(self, SecurityProtocol::Ssl | SecurityProtocol::SaslSsl)
    }

    pub fn has_sasl(self) -> bool {
        matches!(self, SecurityProtocol::SaslPlaintext | SecurityProtocol::SaslSsl)
    }
}

/// `listener.name.<listener>.<setting>`, or `listener.name.<listener>.<mechanism>.<setting>`.
pub(super) struct ListenerKey<'a> {
    listener: &'a str,
    mechanism: Option<&'a str>,
    pub setting: &'a str,
}

impl<'a> ListenerKey<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let (listener, rest) = name.strip_prefix(LISTENER_PREFIX)?.split_once('.')?;
        let is_mechanism =
            |word: &str| MECHANISMS.iter().chain(&["GSSAPI"]).any(|known| known.eq_ignore_ascii_case(word));
        if rest.contains(LISTENER_PREFIX) {
            return None;
        }
        Some(match rest.split_once('.') {
            Some((mechanism, setting)) if is_mechanism(mechanism) => {
                ListenerKey { listener, mechanism: Some(mechanism), setting }
            }
            _ => ListenerKey { listener, mechanism: None, setting: rest },
        })
    }

    /// Whether broker-sim can give the setting a value for this listener or mechanism alone.
    pub fn can_differ(&self) -> bool {
        let is_security = self.setting.starts_with("ssl.") || self.setting.starts_with("sasl.");
        is_security || self.setting == "connections.max.reauth.ms" && self.mechanism.is_none()
    }
}

impl Settings {
    /// The broker's settings, with the listener's `listener.name.*` overrides applied.
    pub fn of_listener(&self, listener: &str) -> SettingsView {
        let mut statics = self.statics().clone();
        // As in Kafka, a SASL_SSL listener asks for client certificates only if its own `ssl.client.auth`
        // says so.
        if self.protocol_of(listener).is_ok_and(|protocol| protocol == SecurityProtocol::SaslSsl) {
            statics.remove("ssl.client.auth");
        }
        for (key, value) in self.given_for(listener) {
            if Level::Broker.find(key.setting).is_some() {
                statics.insert(key.setting.to_owned(), value.to_owned());
            }
        }
        self.with_statics(statics)
    }

    /// The names and passwords in the listener's JAAS entry for PLAIN, which has `user_<name>="<password>"`.
    pub fn plain_users(&self, listener: &str) -> Vec<(String, String)> {
        static OPTION: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"([^\s="';]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;]+))"#)
                .expect("a valid pattern")
        });
        static ESCAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\(.)").expect("a valid pattern"));
        let entries = self.given_for(listener).filter(|(key, _)| {
            key.setting == "sasl.jaas.config"
                && key.mechanism.is_some_and(|name| name.eq_ignore_ascii_case("PLAIN"))
        });
        let users = entries.flat_map(|(_, entry)| OPTION.captures_iter(entry)).filter_map(|option| {
            let password = (2..=4).find_map(|group| option.get(group))?.as_str();
            Some((
                option[1].strip_prefix("user_")?.to_owned(),
                ESCAPE.replace_all(password, "$1").into_owned(),
            ))
        });
        users.collect()
    }

    /// Refuses the TLS or SASL settings that broker-sim cannot honour, but only if this listener's protocol
    /// would use them.
    pub(super) fn check_security(
        &self,
        listener: &str,
        protocol: SecurityProtocol,
    ) -> Result<(), SettingError> {
        let view = self.of_listener(listener);
        let refuse =
            |name, reason: &str| Err(SettingError::new(name, format!("{reason} (listener {listener})")));
        let first_set =
            |names: &[&'static str]| names.iter().copied().find(|name| !view.text(name).is_empty());
        if protocol.has_tls() {
            if let Some(name) =
                ["ssl.keystore.type", "ssl.truststore.type"].into_iter().find(|name| view.text(name) != "PEM")
            {
                return refuse(name, "must be PEM in broker-sim, which cannot read Java's key stores");
            }
            if let Some(name) =
                first_set(&["ssl.key.password", "ssl.keystore.password", "ssl.truststore.password"])
            {
                return refuse(name, "cannot be set in broker-sim, which reads only unencrypted PEM");
            }
            if let Some(name) = first_set(&["ssl.cipher.suites"]) {
                return refuse(name, "cannot be set in broker-sim, which offers the suites of rustls");
            }
            if view.text("ssl.principal.mapping.rules") != "DEFAULT" {
                return refuse(
                    "ssl.principal.mapping.rules",
                    "must be DEFAULT in broker-sim, where a principal is the certificate's whole subject",
                );
            }
        }
        if protocol.has_sasl() {
            if !view.list("sasl.enabled.mechanisms").iter().any(|name| MECHANISMS.contains(name)) {
                return refuse(
                    "sasl.enabled.mechanisms",
                    &format!("must include one of {}", MECHANISMS.join(", ")),
                );
            }
            if let Some(name) = first_set(&["sasl.server.callback.handler.class"]) {
                return refuse(name, "cannot be set in broker-sim, which cannot run Java classes");
            }
            if let Some(name) = first_set(&["sasl.oauthbearer.jwks.endpoint.url"]) {
                return refuse(name, "cannot be set in broker-sim, which takes only unsigned tokens");
            }
        }
        Ok(())
    }

    fn given_for<'a>(&'a self, listener: &'a str) -> impl Iterator<Item = (ListenerKey<'a>, &'a str)> {
        let keyed = self
            .statics()
            .iter()
            .filter_map(|(name, value)| Some((ListenerKey::parse(name)?, value.as_str())));
        keyed.filter(move |(key, _)| key.listener.eq_ignore_ascii_case(listener))
    }
}

impl SettingsView {
    /// `super.users` is separated by `;`, because a certificate's subject contains commas.
    pub fn super_users(&self) -> Vec<&str> {
        self.text("super.users").split(';').map(str::trim).filter(|user| !user.is_empty()).collect()
    }
}
