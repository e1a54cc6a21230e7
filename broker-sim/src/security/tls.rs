//! A listener's side of TLS, from Kafka's `ssl.*` settings in PEM form.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::version::{TLS12, TLS13};
use tokio_rustls::rustls::{RootCertStore, ServerConfig, crypto};
use x509_cert::der::Decode;

use super::CertificateAuthority;
use crate::config::SettingsView;
use crate::error::{Error, Result};

/// Builds a listener's TLS acceptor from its `settings`. If they have no key store or trust store,
/// `authority` supplies it, with a certificate for the advertised `host`.
pub(crate) fn acceptor(
    settings: &SettingsView,
    client_auth: &str,
    host: &str,
    authority: impl Fn() -> Result<Arc<CertificateAuthority>>,
) -> Result<TlsAcceptor> {
    #[allow(
        deprecated,
        reason = "it lacks only post-quantum key exchange, and builds far faster than aws-lc"
    )]
    let provider = Arc::new(crypto::ring::default_provider());
    let verifier = if client_auth.eq_ignore_ascii_case("none") {
        WebPkiClientVerifier::no_client_auth()
    } else {
        let trusted = match Pem::given(settings, &["ssl.truststore.certificates"], "ssl.truststore.location")?
        {
            Some(given) => given,
            None => Pem::new("ssl.truststore.location", &read(&authority()?.file)?),
        };
        let mut roots = RootCertStore::empty();
        trusted.certificates()?.into_iter().try_for_each(|root| roots.add(root).map_err(trusted.wrong()))?;
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let is_required = client_auth.eq_ignore_ascii_case("required");
        if is_required { verifier } else { verifier.allow_unauthenticated() }
            .build()
            .map_err(trusted.wrong())?
    };

    let inline = ["ssl.keystore.key", "ssl.keystore.certificate.chain"];
    let own = match Pem::given(settings, &inline, "ssl.keystore.location")? {
        Some(given) => given,
        None => Pem::new("ssl.keystore.location", &authority()?.issue_to_broker(host)?),
    };
    let enabled = settings.list("ssl.enabled.protocols");
    let versions = [("TLSv1.2", &TLS12), ("TLSv1.3", &TLS13)].into_iter();
    let versions: Vec<_> =
        versions.filter(|(name, _)| enabled.contains(name)).map(|(_, version)| version).collect();
    let config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions)
        .map_err(|_| Error::config("ssl.enabled.protocols", "has neither TLSv1.2 nor TLSv1.3"))?
        .with_client_cert_verifier(verifier)
        .with_single_cert(own.certificates()?, own.key()?)
        .map_err(own.wrong())?;
    Ok(Arc::new(config).into())
}

/// A certificate's subject as Kafka names a user by default, such as `CN=alice,O=Example`.
pub(crate) fn subject(certificate: &CertificateDer<'_>) -> Option<String> {
    Some(x509_cert::Certificate::from_der(certificate).ok()?.tbs_certificate.subject.to_string())
}

/// The text of a key store or a trust store. Errors name its setting, and never quote it.
struct Pem {
    setting: &'static str,
    text: String,
}

impl Pem {
    fn new(setting: &'static str, text: &str) -> Pem {
        // A properties file joins a value's lines, and the parser needs each marker on a line of its own.
        let marker =
            regex_lite::Regex::new(r"-----(BEGIN|END) [A-Z0-9 ]+-----").expect("the pattern is valid");
        Pem { setting, text: marker.replace_all(text, "\n$0\n").into_owned() }
    }

    /// From the `inline` settings, or else from the file that `location` names.
    fn given(
        settings: &SettingsView,
        inline: &[&'static str],
        location: &'static str,
    ) -> Result<Option<Pem>> {
        let text: String = inline.iter().map(|name| settings.text(name)).collect();
        match settings.text(location) {
            _ if !text.is_empty() => Ok(Some(Pem::new(inline[0], &text))),
            "" => Ok(None),
            path => Ok(Some(Pem::new(location, &read(Path::new(path))?))),
        }
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        let found: Option<Vec<_>> =
            CertificateDer::pem_slice_iter(self.text.as_bytes()).map(Result::ok).collect();
        found
            .filter(|found| !found.is_empty())
            .ok_or_else(|| Error::config(self.setting, "gives no PEM certificate"))
    }

    fn key(&self) -> Result<PrivateKeyDer<'static>> {
        let key = PrivateKeyDer::from_pem_slice(self.text.as_bytes());
        key.map_err(|_| Error::config(self.setting, "gives no unencrypted PEM private key"))
    }

    fn wrong<E: std::fmt::Display>(&self) -> impl FnOnce(E) -> Error {
        |error| Error::config(self.setting, format!("cannot be used: {error}"))
    }
}

/// Reads a file as lossy UTF-8, so that a binary file, such as a Java key store, is reported as having no PEM
/// in it.
fn read(path: &Path) -> Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path).map_err(Error::at(path))?).into_owned())
}
