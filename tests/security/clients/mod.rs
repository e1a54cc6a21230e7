//! kafka-listen in each security mode.

use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use kafka_listen::prelude::*;
use kafka_listen::{BearerToken, Error};
use support::{logs, unique, wait};

use crate::secured::{PASSWORD, Secured, USER};

/// Unsigned JSON Web Tokens for [`USER`]. The first expires in 2100, and the second did in 2023.
const TOKEN: &str =
    "eyJhbGciOiJub25lIn0.eyJzdWIiOiJzZXJ2aWNlIiwiaWF0IjoxNzAwMDAwMDAwLCJleHAiOjQxMDI0NDQ4MDB9.";
const EXPIRED_TOKEN: &str =
    "eyJhbGciOiJub25lIn0.eyJzdWIiOiJzZXJ2aWNlIiwiaWF0IjoxNzAwMDAwMDAwLCJleHAiOjE3MDAwMDAwNjB9.";

const HOUR: Duration = Duration::from_secs(3600);

fn config(secured: &Secured, listener: &str) -> KafkaConfig {
    let config = KafkaConfig::new(secured.servers(listener))
        .set("security.protocol", listener.replace("MUTUAL_TLS", "SSL"));
    if listener == "SASL_PLAINTEXT" {
        config
    } else {
        config.set("ssl.ca.location", secured.ca_file.display())
    }
}

fn with_password(config: KafkaConfig, mechanism: &str, password: &str) -> KafkaConfig {
    config.set("sasl.mechanism", mechanism).set("sasl.username", USER).set("sasl.password", password)
}

fn with_token(config: KafkaConfig, token: &'static str) -> KafkaConfig {
    config.token_provider(move || async move { anyhow::Ok(BearerToken::new(token, HOUR)) })
}

/// Uses every kind of client: it sends a record, fails it in a listener, and waits for the dead letter's commit.
async fn round_trip(secured: &Secured, config: KafkaConfig) {
    let (topic, group) = (secured.kafka.topic("secured", 1), unique("secured"));
    let listener = Listener::builder("secured").topic(&topic).group(&group).attempts(1);
    let app = KafkaApp::new(config.clone()).listener(listener.handler(async |_: Bytes| Err::<(), _>("no")));
    let app = app.start().await.unwrap_or_else(|error| panic!("{config:?}: {error}"));
    app.template().send(&topic, "v").await.unwrap();
    wait::equal_async("the commit", Some(1), || secured.kafka.committed(&group, &topic, 0)).await;
    app.shutdown().await.unwrap();
}

/// Asserts that the start fails as a matter of security, names `cause`, and gives `secret` away nowhere.
async fn assert_rejected(config: KafkaConfig, cause: &str, secret: &str) {
    let error = KafkaApp::new(config.clone()).start().await.unwrap_err();
    assert!(
        matches!(error, Error::Security { .. }) && error.to_string().contains(cause),
        "{config:?}: {error}"
    );
    assert!(!format!("{config:?} {error} {error:?}").contains(secret), "{error}");
    assert_eq!(logs::containing(&[secret]), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_mode_connects() {
    let secured = Secured::start();
    let over = |listener| config(&secured, listener);
    let jaas = format!(
        r#"org.apache.kafka.common.security.plain.PlainLoginModule required username="{USER}" password="{PASSWORD}";"#
    );
    let modes = [
        over("SSL"),
        over("MUTUAL_TLS")
            .set("ssl.certificate.location", secured.certificate_file.display())
            .set("ssl.key.location", secured.key_file.display()),
        over("SASL_PLAINTEXT").set("sasl.mechanism", "PLAIN").set("sasl.jaas.config", jaas),
        with_password(over("SASL_PLAINTEXT"), "SCRAM-SHA-256", PASSWORD),
        with_password(over("SASL_SSL"), "SCRAM-SHA-512", PASSWORD),
        with_token(over("SASL_SSL"), TOKEN),
    ];
    for config in modes {
        round_trip(&secured, config).await;
    }
}

#[tokio::test]
async fn wrong_credentials_fail_the_start_with_the_cause() {
    let (secured, wrong) = (Secured::start(), unique("wrong-password"));
    let sasl = || config(&secured, "SASL_SSL");
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        assert_rejected(with_password(sasl(), mechanism, &wrong), "Authentication failed", &wrong).await;
    }
    assert_rejected(with_token(sasl(), EXPIRED_TOKEN), "SASL authentication error", EXPIRED_TOKEN).await;
    assert_rejected(with_token(sasl(), "no token\u{1}"), "token is not usable", "no token\u{1}").await;
    assert_rejected(sasl().token_provider(async || Err("the issuer is down")), "the issuer is down", &wrong)
        .await;
}

#[tokio::test]
async fn certificates_are_verified_on_both_sides() {
    let secured = Secured::start();
    let trusting_the_system = KafkaConfig::new(secured.servers("SSL")).set("security.protocol", "SSL");
    assert_rejected(trusting_the_system, "certificate verify failed", PASSWORD).await;
    assert_rejected(config(&secured, "MUTUAL_TLS"), "certificate", PASSWORD).await;

    let broker = secured.servers("SSL").split(',').next().unwrap().to_owned();
    let by_another_name = config(&secured, "SSL").set("bootstrap.servers", relay_to(broker));
    assert_rejected(by_another_name, "certificate verify failed", PASSWORD).await;
}

/// Serves `broker` on a loopback address that its certificate does not name.
fn relay_to(broker: String) -> String {
    let relay = TcpListener::bind("127.0.0.77:0").unwrap();
    let address = relay.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for near in relay.incoming().flatten() {
            let Ok(far) = TcpStream::connect(&broker) else { break };
            for (mut from, mut to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    address
}

#[tokio::test]
async fn clients_share_a_token_and_a_short_one_is_renewed() {
    let secured = Secured::start();
    let counting = |lifetime| {
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&calls);
        let provider = move || {
            counter.fetch_add(1, SeqCst);
            async move {
                tokio::time::sleep(Duration::from_millis(1)).await; // It is on the runtime.
                anyhow::Ok(BearerToken::new(TOKEN, lifetime))
            }
        };
        (config(&secured, "SASL_PLAINTEXT").token_provider(provider), calls)
    };
    let (config, calls) = counting(HOUR);
    round_trip(&secured, config).await;
    assert_eq!(calls.load(SeqCst), 1);

    let (config, calls) = counting(Duration::from_secs(2));
    let _template = KafkaTemplate::new(&config).await.unwrap();
    wait::until_async("a second token", || calls.load(SeqCst) > 1).await;
}
