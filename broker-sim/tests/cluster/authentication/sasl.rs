use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiVersionsRequest, CreateTopicsRequest, SaslAuthenticateResponse};
use sha2::{Digest, Sha256};
use wire::{Connection, wait};

use super::*;

const ALICE: &str = "\0alice\0secret";

fn with_alice() -> broker_sim::ClusterBuilder {
    Cluster::builder().user("alice", "secret").config("connection.failed.authentication.delay.ms", "0")
}

fn connect(cluster: &Cluster) -> Connection {
    Connection::open(cluster.bootstrap_servers()).unwrap()
}

fn log_in(connection: &mut Connection, mechanism: &str, first: &str) -> SaslAuthenticateResponse {
    assert_eq!(connection.call(1, &handshake(mechanism)).unwrap().error_code, 0);
    connection.call(2, &message(first)).unwrap()
}

/// The client's side of SCRAM-SHA-256. Returns the connection once the broker has proved itself too.
fn scram(cluster: &Cluster, user: &str, password: &str) -> Option<Connection> {
    let sign = |key: &[u8], text: &str| {
        Hmac::<Sha256>::new_from_slice(key).unwrap().chain_update(text).finalize().into_bytes()
    };
    let (mut connection, first) = (connect(cluster), format!("n={user},r=mine"));
    let challenge = log_in(&mut connection, "SCRAM-SHA-256", &format!("n,,{first}")).auth_bytes;
    let challenge = str::from_utf8(&challenge).unwrap();
    let [nonce, salt, iterations] = challenge.split(',').collect::<Vec<_>>()[..] else { return None };
    let salt = BASE64_STANDARD.decode(&salt[2..]).unwrap();
    let salted =
        pbkdf2::pbkdf2_hmac_array::<Sha256, 32>(password.as_bytes(), &salt, iterations[2..].parse().unwrap());
    let (key, transcript) = (sign(&salted, "Client Key"), format!("{first},{challenge},c=biws,{nonce}"));
    let proof: Vec<_> = key.iter().zip(sign(&Sha256::digest(key), &transcript)).map(|(a, b)| a ^ b).collect();
    let last =
        connection.call(2, &message(&format!("c=biws,{nonce},p={}", BASE64_STANDARD.encode(proof)))).unwrap();
    let expected = format!("v={}", BASE64_STANDARD.encode(sign(&sign(&salted, "Server Key"), &transcript)));
    (last.error_code == 0).then(|| assert_eq!(last.auth_bytes, expected)).map(|()| connection)
}

fn bearer(token: &str) -> String {
    format!("n,,\x01auth=Bearer {token}\x01\x01")
}

#[track_caller]
fn assert_refused(mut connection: Connection, reply: SaslAuthenticateResponse, words: &str) {
    assert_eq!(reply.error_code, ResponseError::SaslAuthenticationFailed.code());
    assert!(reply.error_message.as_ref().unwrap().contains(words), "{reply:?}");
    assert_eq!(connection.receive_frame().unwrap(), None);
}

#[test]
fn each_mechanism_makes_the_client_its_user() {
    let cluster = with_alice().enforce_acls().start().unwrap();
    topic_only_for(&cluster, "hers", "alice");
    topic_only_for(&cluster, "his", "bob");
    let (mut plain, mut token, mut bare) = (connect(&cluster), connect(&cluster), connect(&cluster));
    assert_eq!(log_in(&mut plain, "PLAIN", ALICE).session_lifetime_ms, 0);
    log_in(&mut token, "OAUTHBEARER", &bearer(&cluster.bearer_token("bob", Duration::from_secs(3600))));
    bare.call(0, &handshake("PLAIN")).unwrap();
    bare.send_bytes(&[&13i32.to_be_bytes(), ALICE.as_bytes()].concat()).unwrap();
    assert_eq!(bare.receive_frame().unwrap().unwrap(), "");

    let connections = [plain, scram(&cluster, "alice", "secret").unwrap(), bare, token];
    let seen = connections.map(|mut connection| names(connection.call(12, &all_topics()).unwrap()));
    assert_eq!(seen, [["hers"], ["hers"], ["hers"], ["his"]]);
}

#[test]
fn wrong_credentials_are_refused_and_cost_the_connection() {
    let cluster = with_alice().start().unwrap();
    for (mechanism, first) in
        [("PLAIN", "\0alice\0guess"), ("PLAIN", "\0eve\0secret"), ("SCRAM-SHA-512", "n,,n=eve,r=x")]
    {
        let mut connection = connect(&cluster);
        let reply = log_in(&mut connection, mechanism, first);
        assert_refused(connection, reply, "the user name or the password is wrong");
    }
    assert!(scram(&cluster, "alice", "guess").is_none());

    let mut connection = connect(&cluster);
    let expired = bearer(&cluster.bearer_token("alice", Duration::ZERO));
    assert_eq!(log_in(&mut connection, "OAUTHBEARER", &expired).auth_bytes, r#"{"status":"invalid_token"}"#);
    let reply = connection.call(2, &message("\x01")).unwrap();
    assert_refused(connection, reply, "expired");
    assert!(!format!("{:?} {cluster:?}", with_alice()).contains("secret"));
}

#[test]
fn before_authentication_a_connection_can_do_nothing_else_and_send_little() {
    let cluster = Cluster::builder().sasl().config("sasl.enabled.mechanisms", "OAUTHBEARER").start().unwrap();
    let topic =
        kafka_protocol::messages::create_topics_request::CreatableTopic::default().with_name(text("t"));
    let create = CreateTopicsRequest::default()
        .with_topics(vec![topic.with_num_partitions(1).with_replication_factor(1)]);
    let mut connection = connect(&cluster);
    assert!(!connection.call(0, &ApiVersionsRequest::default()).unwrap().api_keys.is_empty());
    assert!(connection.call(7, &create).is_err());

    // Nor in mid-exchange, nor after a refusal that the client has yet to acknowledge.
    for first in [None, Some(bearer("opaque"))] {
        let mut connection = connect(&cluster);
        connection.call(1, &handshake("OAUTHBEARER")).unwrap();
        first.inspect(|first| assert_eq!(connection.call(2, &message(first)).unwrap().error_code, 0));
        assert_eq!(
            connection.call(7, &create).unwrap().topics[0].error_code,
            ResponseError::IllegalSaslState.code()
        );
        assert_eq!(connection.receive_frame().unwrap(), None);
    }
    assert!(cluster.topics().is_empty());

    let reply = connect(&cluster).call(1, &handshake("PLAIN")).unwrap();
    assert_eq!(
        (reply.error_code, reply.mechanisms),
        (ResponseError::UnsupportedSaslMechanism.code(), vec![text("OAUTHBEARER")])
    );
    assert!(connect(&cluster).call(1, &handshake(&"x".repeat(9000))).is_err());
    let mut connection = connect(&cluster);
    connection.send_bytes(&524_289i32.to_be_bytes()).unwrap();
    assert_eq!(connection.receive_frame().unwrap(), None);
}

#[test]
fn a_session_ends_unless_the_same_user_renews_it() {
    let cluster = Cluster::builder().sasl().config("connections.max.reauth.ms", "3600000").start().unwrap();
    let token = |user, lifetime| bearer(&cluster.bearer_token(user, lifetime));
    // On a busy machine, a short token may have expired before it arrives.
    let briefly = || {
        wait::ok("a short session", || {
            let mut connection = connect(&cluster);
            let lifetime =
                log_in(&mut connection, "OAUTHBEARER", &token("alice", Duration::from_millis(300)))
                    .session_lifetime_ms;
            if (1..=300).contains(&lifetime) { Ok(connection) } else { Err(lifetime) }
        })
    };
    let (mut renewed, mut switched, mut lapsed) = (briefly(), briefly(), briefly());
    wait::until("the session to end", || lapsed.call(12, &all_topics()).is_err());

    let day = Duration::from_secs(86_400);
    assert_eq!(log_in(&mut renewed, "OAUTHBEARER", &token("alice", day)).session_lifetime_ms, 3_600_000);
    renewed.call(12, &all_topics()).unwrap();
    let reply = log_in(&mut switched, "OAUTHBEARER", &token("bob", day));
    assert_refused(switched, reply, "another user");
}

#[test]
fn passwords_can_change_and_scram_credentials_outlast_the_cluster() {
    let folder = tempfile::tempdir().unwrap();
    let cluster = with_alice().data_dir(folder.path()).start().unwrap();
    let plain = |first| log_in(&mut connect(&cluster), "PLAIN", first).error_code == 0;
    cluster.set_password("bob", "pässword").unwrap();
    cluster.remove_user("alice").unwrap();
    assert!(cluster.remove_user("alice").is_err());
    assert_eq!((plain(ALICE), plain("\0bob\0pässword")), (false, true));
    drop(cluster);

    let cluster = Cluster::builder().sasl().data_dir(folder.path()).start().unwrap();
    assert!(scram(&cluster, "bob", "pässword").is_some() && scram(&cluster, "alice", "secret").is_none());
    assert!(!std::fs::read_to_string(folder.path().join("metadata.log")).unwrap().contains("ssword"));
}

#[test]
fn only_the_listeners_that_say_so_need_sasl_and_a_user_needs_one_that_does() {
    let jaas = r#"org.apache.kafka.common.security.plain.PlainLoginModule required user_alice="secret";"#;
    let builder = Cluster::builder().config("listeners", "PLAINTEXT://:0,SASL_PLAINTEXT://:0");
    let cluster =
        builder.config("listener.name.sasl_plaintext.plain.sasl.jaas.config", jaas).start().unwrap();
    connect(&cluster).call(12, &all_topics()).unwrap();
    let address = cluster.bootstrap_servers_of("SASL_PLAINTEXT").unwrap();
    let mut connection = Connection::open(&address).unwrap();
    log_in(&mut connection, "PLAIN", ALICE);
    assert_eq!(format!("127.0.0.1:{}", connection.call(12, &all_topics()).unwrap().brokers[0].port), address);

    let error = with_alice().config("listeners", "PLAINTEXT://:0").start().unwrap_err();
    assert!(error.to_string().contains("has no SASL listener"), "{error}");
}

#[test]
fn a_scripted_failure_of_a_login_does_not_let_the_client_in() {
    let cluster = with_alice().start().unwrap();
    cluster.fail_next("SaslAuthenticate", 1, "SASL_AUTHENTICATION_FAILED").unwrap();
    let mut connection = connect(&cluster);
    let reply = log_in(&mut connection, "PLAIN", ALICE);
    assert_refused(connection, reply, "");
    assert_eq!(log_in(&mut connect(&cluster), "PLAIN", ALICE).error_code, 0);
}
