//! SASL: the order of its steps, and what each mechanism refuses.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use kafka_protocol::messages::{
    ApiVersionsRequest, MetadataRequest, SaslAuthenticateRequest, SaslHandshakeRequest,
};
use wire::{Connection, text};

use crate::run::Run;

const ALICE: &str = "\0alice\0alice-secret";

fn connect(run: &Run) -> Connection {
    Connection::open(run.side.sasl_address()).expect("the SASL listener is up")
}

fn handshake(mechanism: &str) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(text(mechanism))
}

fn message(text: &str) -> SaslAuthenticateRequest {
    SaslAuthenticateRequest::default().with_auth_bytes(text.to_owned().into())
}

/// Whether the connection answers with brokers, answers without, or is closed.
fn probe(run: &mut Run, step: &str, connection: &mut Connection) {
    let reply = connection.call(12, &MetadataRequest::default().with_topics(Some(vec![])));
    run.note(&format!("{step}: then served"), &reply.ok().map(|reply| !reply.brokers.is_empty()));
}

pub fn sasl_handshake(run: &mut Run) {
    run.ask("on a listener without SASL", 0, &handshake("PLAIN"));
    probe(run, "no handshake", &mut connect(run));
    for mechanism in ["PLAIN", "SCRAM-SHA-512", "GSSAPI", "plain", ""] {
        let (step, mut connection) = (format!("mechanism {mechanism:?}"), connect(run));
        connection
            .call(
                3,
                &ApiVersionsRequest::default()
                    .with_client_software_name(text("a"))
                    .with_client_software_version(text("1")),
            )
            .unwrap();
        let mut reply = connection.call(run.version, &handshake(mechanism)).expect("a handshake is answered");
        reply.mechanisms.sort();
        run.note(&step, &reply);
        probe(run, &step, &mut connection);
    }
    for (step, bare) in [("a bare message", ALICE), ("a wrong bare message", "\0alice\0wrong")] {
        let mut connection = connect(run);
        connection.call(run.version, &handshake("PLAIN")).unwrap();
        connection.send_bytes(&[&(bare.len() as i32).to_be_bytes(), bare.as_bytes()].concat()).unwrap();
        run.note(step, &connection.receive_frame().unwrap());
        probe(run, step, &mut connection);
    }
}

pub fn sasl_authenticate(run: &mut Run) {
    run.ask("on a listener without SASL", 0, &message(ALICE));
    let reply = connect(run).call(run.version, &message(ALICE)).ok();
    run.note("without a handshake", &reply);

    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let bearer = |acting_as: &str, claims: String| {
        let token =
            [r#"{"alg":"none"}"#, &claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part) + ".").concat();
        format!("n,{acting_as},\x01auth=Bearer {token}\x01\x01")
    };
    let until = |expiry: u64| format!(r#"{{"sub":"alice","exp":{expiry}}}"#);
    let (current, expired) = (bearer("", until(now + 3600)), bearer("", until(now - 1)));
    let (as_another, nameless) =
        (bearer("a=bob", until(now + 3600)), bearer("", format!(r#"{{"exp":{}}}"#, now + 3600)));
    let exchanges: [(&str, &str, &[&str]); 14] = [
        ("the right password", "PLAIN", &[ALICE]),
        ("and again", "PLAIN", &[ALICE, ALICE]),
        ("a wrong password", "PLAIN", &["\0alice\0wrong"]),
        ("an unknown user", "PLAIN", &["\0nobody\0alice-secret"]),
        ("acting as another", "PLAIN", &["bob\0alice\0alice-secret"]),
        ("two parts", "PLAIN", &["alice\0alice-secret"]),
        ("an unknown SCRAM user", "SCRAM-SHA-256", &["n,,n=nobody,r=nonce"]),
        ("malformed SCRAM", "SCRAM-SHA-512", &["hello"]),
        ("a current token", "OAUTHBEARER", &[&current]),
        ("an expired token", "OAUTHBEARER", &[&expired, "\x01"]),
        ("a token with no subject", "OAUTHBEARER", &[&nameless, "\x01"]),
        ("a token for another", "OAUTHBEARER", &[&as_another]),
        ("an opaque token", "OAUTHBEARER", &["n,,\x01auth=Bearer opaque\x01\x01", "\x01"]),
        ("malformed OAUTHBEARER", "OAUTHBEARER", &["hello"]),
    ];
    for (step, mechanism, messages) in exchanges {
        let mut connection = connect(run);
        connection.call(1, &handshake(mechanism)).expect("a handshake is answered");
        for (nth, text) in messages.iter().enumerate() {
            let reply = connection.call(run.version, &message(text)).ok();
            let reply = reply.map(|it| (it.error_code, it.auth_bytes, it.session_lifetime_ms > 0));
            run.note(&format!("{step}: error, answer and whether the session ends, {nth}"), &reply);
        }
        probe(run, step, &mut connection);
    }
}
