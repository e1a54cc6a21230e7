use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;

use anyhow::Result;
use broker_sim::ClientCertificate;
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, Request};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::*;

struct Tls(StreamOwned<ClientConnection, TcpStream>);

impl Tls {
    /// The handshake happens with the first call.
    fn open(address: &str, ca: &Path, own: Option<&ClientCertificate>) -> Tls {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(ca).unwrap()).unwrap();
        #[allow(deprecated, reason = "it picks ring, as the broker does")]
        let config = ClientConfig::builder().with_root_certificates(roots);
        let config = match own {
            None => config.with_no_client_auth(),
            Some(own) => {
                let chain = vec![CertificateDer::from_pem_file(&own.certificate_file).unwrap()];
                config
                    .with_client_auth_cert(chain, PrivateKeyDer::from_pem_file(&own.key_file).unwrap())
                    .unwrap()
            }
        };
        let host = address.rsplit_once(':').unwrap().0.to_owned();
        let socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(wire::wait::DEADLINE)).unwrap();
        Tls(StreamOwned::new(ClientConnection::new(config.into(), host.try_into().unwrap()).unwrap(), socket))
    }

    fn to(cluster: &Cluster, own: Option<&ClientCertificate>) -> Tls {
        Tls::open(&cluster.bootstrap_servers(), &cluster.ca_file().unwrap(), own)
    }

    /// At version 1.
    fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        let mut frame = Vec::new();
        RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(1)
            .encode(&mut frame, 1)?;
        request.encode(&mut frame, 1)?;
        self.0.write_all(&[&(frame.len() as i32).to_be_bytes(), &frame[..]].concat())?;
        let mut length = [0; 4];
        self.0.read_exact(&mut length)?;
        frame.resize(i32::from_be_bytes(length) as usize, 0);
        self.0.read_exact(&mut frame)?;
        let mut reply = &frame[..];
        ResponseHeader::decode(&mut reply, 0)?;
        R::Response::decode(&mut reply, 1)
    }

    fn topics(&mut self) -> Result<Vec<String>> {
        self.call(&all_topics()).map(names)
    }
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T, impl ToString + std::fmt::Debug>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

#[test]
fn only_a_client_that_speaks_tls_and_trusts_the_authority_is_served() {
    let (cluster, other) =
        (Cluster::builder().tls().topic("t", 1, 1).start().unwrap(), Cluster::builder().start().unwrap());
    assert_eq!(Tls::to(&cluster, None).topics().unwrap(), ["t"]);
    assert!(Tls::open(&cluster.bootstrap_servers(), &other.ca_file().unwrap(), None).topics().is_err());
    let mut plain = TcpStream::connect(cluster.bootstrap_servers()).unwrap();
    plain.write_all(&[0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 1, 0, 0]).unwrap();
    let mut answer = Vec::new();
    plain.read_to_end(&mut answer).unwrap();
    assert_eq!(answer[0], u8::from(rustls::ContentType::Alert));
}

#[test]
fn a_client_certificate_names_the_user_and_must_come_from_the_authority() {
    let cluster = Cluster::builder().mutual_tls().enforce_acls().start().unwrap();
    let alice = cluster.client_certificate("../alice, jr").unwrap();
    assert_eq!(
        (&*alice.principal, alice.key_file.parent()),
        (r"CN=../alice\, jr", cluster.ca_file().unwrap().parent())
    );
    topic_only_for(&cluster, "hers", &alice.principal);
    assert_eq!(Tls::to(&cluster, Some(&alice)).topics().unwrap(), ["hers"]);
    assert!(
        Tls::to(&cluster, Some(&cluster.client_certificate("bob").unwrap())).topics().unwrap().is_empty()
    );

    assert_fails(Tls::to(&cluster, None).topics(), "CertificateRequired");
    let other = Cluster::builder().start().unwrap();
    assert_fails(
        Tls::to(&cluster, Some(&other.client_certificate("../alice, jr").unwrap())).topics(),
        "alert",
    );
}

#[test]
fn under_tls_1_2_a_missing_certificate_gets_an_alert_of_that_version() {
    let cluster = Cluster::builder().mutual_tls().config("ssl.enabled.protocols", "TLSv1.2").start().unwrap();
    assert_fails(Tls::to(&cluster, None).topics(), "BadCertificate");
    Tls::to(&cluster, Some(&cluster.client_certificate("alice").unwrap())).topics().unwrap();
}

#[test]
fn where_a_certificate_is_only_requested_a_client_without_one_is_anonymous() {
    let cluster =
        Cluster::builder().tls().config("ssl.client.auth", "requested").enforce_acls().start().unwrap();
    topic_only_for(&cluster, "open", "ANONYMOUS");
    assert_eq!(Tls::to(&cluster, None).topics().unwrap(), ["open"]);
}

#[test]
fn sasl_runs_inside_tls_and_the_authority_outlasts_the_cluster() {
    let folder = tempfile::tempdir().unwrap();
    let builder = Cluster::builder().tls().user("alice", "secret").data_dir(folder.path());
    let trusted = folder.path().join("trusted.pem");
    std::fs::copy(builder.clone().start().unwrap().ca_file().unwrap(), &trusted).unwrap();

    let cluster = builder.start().unwrap();
    cluster.restart(0).unwrap();
    let open = || Tls::open(&cluster.bootstrap_servers_of("SASL_SSL").unwrap(), &trusted, None);
    assert!(open().topics().is_err());
    let mut connection = open();
    connection.call(&handshake("PLAIN")).unwrap();
    assert_eq!(connection.call(&message("\0alice\0secret")).unwrap().error_code, 0);
    connection.topics().unwrap();
}

#[test]
fn a_brokers_own_certificate_is_read_however_it_was_saved_and_a_bad_one_is_named() {
    let (folder, own) =
        (tempfile::tempdir().unwrap(), rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let (key, certificate) = (own.signing_key.serialize_pem(), own.cert.pem());
    let save = |name: &str, text: &str| {
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name).to_str().unwrap().to_owned()
    };
    let start = |settings: &[(&str, &str)]| {
        let builder = Cluster::builder().tls().config("ssl.keystore.type", "PEM");
        settings.iter().fold(builder, |builder, &(name, value)| builder.config(name, value)).start()
    };
    let (trusted, from_windows) =
        (save("ca.pem", &certificate), format!("\u{feff}{key}{certificate}").replace('\n', "\r\n"));
    let (inline_key, inline_chain) = (key.replace('\n', " "), certificate.replace('\n', " "));
    for settings in [
        &[("ssl.keystore.location", &*save("broker.pem", &from_windows))][..],
        &[("ssl.keystore.key", &inline_key), ("ssl.keystore.certificate.chain", &inline_chain)],
    ] {
        let cluster = start(settings).unwrap();
        Tls::open(&cluster.bootstrap_servers(), Path::new(&trusted), None).topics().unwrap();
    }

    assert_fails(start(&[("ssl.keystore.location", &trusted)]), "gives no unencrypted PEM private key");
    assert_fails(start(&[("ssl.keystore.location", &save("key.pem", &key))]), "gives no PEM certificate");
    let mismatched = rcgen::KeyPair::generate().unwrap().serialize_pem() + &certificate;
    assert_fails(start(&[("ssl.keystore.location", &save("mixed.pem", &mismatched))]), "cannot be used");
    assert_fails(start(&[("ssl.keystore.location", "no-such.pem")]), "no-such.pem");
    assert_fails(
        Cluster::builder().tls().config("listeners", "PLAINTEXT://:0").start(),
        "has no SSL or SASL_SSL listener",
    );
}
