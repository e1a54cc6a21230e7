//! `listeners` and `advertised.listeners`: where a broker listens, and where it tells clients to go.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::overrides::SettingError;
use super::security::SecurityProtocol;
use super::settings::Settings;

const LOOPBACK: &str = "127.0.0.1";
const PLAINTEXT: &str = "PLAINTEXT";
const PROTOCOL_MAP: &str = "listener.security.protocol.map";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Endpoint {
    /// A name or an IP address, without brackets.
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    fn is_wildcard(&self) -> bool {
        self.host.parse::<IpAddr>().is_ok_and(|address| address.is_unspecified())
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Endpoint { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// An address that a broker serves clients on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Listener {
    /// The listener's name, in upper case.
    pub name: String,
    /// Port 0 stands for any free port.
    pub bind: Endpoint,
    pub protocol: SecurityProtocol,
    advertised: Option<Endpoint>,
}

impl Listener {
    /// The address that clients of this listener are given, once it listens on `bound_port`.
    pub fn advertised(&self, bound_port: u16) -> Endpoint {
        let told = self.advertised.as_ref().unwrap_or(&self.bind);
        Endpoint {
            host: if told.is_wildcard() { LOOPBACK.to_owned() } else { told.host.clone() },
            port: if told.port == 0 { bound_port } else { told.port },
        }
    }
}

impl Settings {
    /// The listeners for clients, in the order given. Without `listeners`, one on loopback at `default_port`.
    pub fn listeners(&self, default_port: u16) -> Vec<Listener> {
        // This cannot fail, because `StartupSettings::resolve` has already validated the listeners.
        self.read_listeners(default_port).unwrap_or_default()
    }

    pub(super) fn read_listeners(&self, default_port: u16) -> Result<Vec<Listener>, SettingError> {
        let mut bound = self.client_endpoints("listeners")?;
        if self.list("listeners").is_empty() {
            bound.push((PLAINTEXT.to_owned(), Endpoint { host: LOOPBACK.to_owned(), port: default_port }));
        }
        if bound.is_empty() {
            return Err(SettingError::new(
                "listeners",
                "has only the controller's listeners, and none for clients",
            ));
        }
        let advertised = self.client_endpoints("advertised.listeners")?;
        for (name, endpoint) in &advertised {
            let wrong = |reason| Err(SettingError::new("advertised.listeners", reason));
            if !bound.iter().any(|(other, _)| other == name) {
                return wrong(format!("has {name}, which is not in listeners"));
            }
            if endpoint.is_wildcard() {
                return wrong(format!(
                    "gives {name} the address {}, which no client can connect to",
                    endpoint.host
                ));
            }
        }
        if let Some(name) = self.optional("inter.broker.listener.name")
            && !bound.iter().any(|(other, _)| other.eq_ignore_ascii_case(name))
        {
            return Err(SettingError::new(
                "inter.broker.listener.name",
                format!("is {name:?}, which is not in listeners"),
            ));
        }
        let listener = |(name, bind): (String, Endpoint)| {
            let protocol = self.protocol_of(&name)?;
            self.check_security(&name, protocol)?;
            let advertised =
                advertised.iter().find(|(other, _)| *other == name).map(|(_, told)| told.clone());
            Ok(Listener { name, bind, protocol, advertised })
        };
        bound.into_iter().map(listener).collect()
    }

    /// Parses a list of listeners, and leaves out those in `controller.listener.names`.
    fn client_endpoints(&self, setting: &str) -> Result<Vec<(String, Endpoint)>, SettingError> {
        let controllers = self.list("controller.listener.names");
        let mut endpoints: Vec<(String, Endpoint)> = Vec::new();
        for entry in self.list(setting) {
            let malformed =
                || SettingError::new(setting, format!("has {entry:?}, which is not NAME://HOST:PORT"));
            let (name, endpoint) = parse(entry).ok_or_else(malformed)?;
            if endpoints.iter().any(|(other, _)| *other == name) {
                return Err(SettingError::new(setting, format!("has {name} twice")));
            }
            if !controllers.iter().any(|controller| controller.eq_ignore_ascii_case(&name)) {
                endpoints.push((name, endpoint));
            }
        }
        Ok(endpoints)
    }

    /// A listener that is not in `listener.security.protocol.map`, and is not named after a protocol, uses
    /// PLAINTEXT.
    pub(super) fn protocol_of(&self, listener: &str) -> Result<SecurityProtocol, SettingError> {
        let mut protocol = SecurityProtocol::from_name(listener).unwrap_or(SecurityProtocol::Plaintext);
        for entry in self.list(PROTOCOL_MAP) {
            let malformed =
                || SettingError::new(PROTOCOL_MAP, format!("has {entry:?}, which is not NAME:PROTOCOL"));
            let (name, mapped) = entry.split_once(':').ok_or_else(malformed)?;
            let mapped = SecurityProtocol::from_name(mapped.trim()).ok_or_else(malformed)?;
            if name.trim().eq_ignore_ascii_case(listener) {
                protocol = mapped;
            }
        }
        Ok(protocol)
    }
}

/// Parses `NAME://HOST:PORT`. An empty host means loopback, whereas in Kafka it means every interface.
fn parse(entry: &str) -> Option<(String, Endpoint)> {
    let (name, address) = entry.split_once("://")?;
    let (host, port) = address.rsplit_once(':')?;
    let host = host.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(host);
    let is_made_of =
        |text: &str, marks: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
    if name.is_empty() || !is_made_of(name, "_-") || !is_made_of(host, "_-.:%") {
        return None;
    }
    let host = if host.is_empty() { LOOPBACK } else { host };
    Some((name.to_ascii_uppercase(), Endpoint { host: host.to_owned(), port: port.parse().ok()? }))
}
