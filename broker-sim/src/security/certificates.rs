//! A certificate authority for tests. It is kept in the data folder, so that clients trust a restarted cluster.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};

use crate::error::{Error, Result};

/// PEM files with which a client proves who it is. They are in the cluster's data folder.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClientCertificate {
    /// For librdkafka's `ssl.certificate.location`.
    pub certificate_file: PathBuf,
    /// For librdkafka's `ssl.key.location`.
    pub key_file: PathBuf,
    /// The key and the certificate together, for Java's `ssl.keystore.location` with `ssl.keystore.type=PEM`.
    pub keystore_file: PathBuf,
    /// The user that ACLs know the client as, such as `CN=alice`.
    pub principal: String,
}

pub(crate) struct CertificateAuthority {
    /// The file that holds the authority's certificate.
    pub file: PathBuf,
    folder: PathBuf,
    issuer: Issuer<'static, KeyPair>,
}

impl CertificateAuthority {
    /// Makes the authority, unless `folder` has one.
    pub fn open(folder: PathBuf) -> Result<CertificateAuthority> {
        let (file, key_file) = (folder.join("ca.pem"), folder.join("ca.key"));
        let mut params = named("broker-sim test authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        // The certificate is written last, so where it exists, so does its key.
        if !file.exists() {
            fs::create_dir_all(&folder).map_err(Error::at(&folder))?;
            let key = KeyPair::generate().map_err(not_made)?;
            write_private(&key_file, &key.serialize_pem())?;
            write_private(&file, &params.self_signed(&key).map_err(not_made)?.pem())?;
        }
        let key = KeyPair::from_pem(&fs::read_to_string(&key_file).map_err(Error::at(&key_file))?);
        let key = key.map_err(|_| Error::folder(&key_file, "is not a PEM private key"))?;
        Ok(CertificateAuthority { file, folder, issuer: Issuer::new(params, key) })
    }

    /// A key and a certificate in one PEM text, good for `host` and for loopback.
    pub fn issue_to_broker(&self, host: &str) -> Result<String> {
        let hosts = [host, "localhost", "127.0.0.1", "::1"].map(str::to_owned);
        let subject_alt_names = CertificateParams::new(hosts).map_err(not_made)?.subject_alt_names;
        let mut params = named("broker-sim");
        params.subject_alt_names = subject_alt_names;
        let (key, certificate) = self.issue(params, ExtendedKeyUsagePurpose::ServerAuth)?;
        Ok(key + &certificate.pem())
    }

    pub fn issue_to_client(&self, name: &str) -> Result<ClientCertificate> {
        let (key, certificate) = self.issue(named(name), ExtendedKeyUsagePurpose::ClientAuth)?;
        let principal = super::subject(certificate.der()).filter(|_| !name.is_empty());
        let principal =
            principal.ok_or_else(|| Error::Invalid(format!("{name:?} cannot be a certificate's name")))?;
        // The name may be any text, so it is not used in the file names.
        let stem = self.folder.join(format!("client-{}", uuid::Uuid::new_v4().simple()));
        let write = |extension, pem: &str| {
            let path = stem.with_extension(extension);
            write_private(&path, pem).map(|()| path)
        };
        Ok(ClientCertificate {
            certificate_file: write("crt", &certificate.pem())?,
            key_file: write("key", &key)?,
            keystore_file: write("pem", &(key + &certificate.pem()))?,
            principal,
        })
    }

    fn issue(
        &self,
        mut params: CertificateParams,
        usage: ExtendedKeyUsagePurpose,
    ) -> Result<(String, rcgen::Certificate)> {
        params.extended_key_usages = vec![usage];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().map_err(not_made)?;
        Ok((key.serialize_pem(), params.signed_by(&key, &self.issuer).map_err(not_made)?))
    }
}

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// The file appears whole or not at all, and only its owner can read it.
fn write_private(path: &Path, text: &str) -> Result<()> {
    let write = || -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        draft.write_all(text.as_bytes())?;
        Ok(draft.persist(path).map(drop)?)
    };
    write().map_err(Error::at(path))
}

fn not_made(error: rcgen::Error) -> Error {
    Error::Invalid(format!("cannot make a test certificate: {error}"))
}
