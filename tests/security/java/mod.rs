//! Apache Kafka's own client in each security mode.

use support::tools;

use crate::secured::{OUTSIDER, OUTSIDERS_PASSWORD, PASSWORD, Secured, USER};

const PROGRAM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/security/java/RoundTrip.java");
const LOGIN: &str = "sasl.jaas.config=org.apache.kafka.common.security";

fn password(mechanism: &str, user: &str, password: &str) -> String {
    let module = if mechanism == "PLAIN" { "plain.PlainLoginModule" } else { "scram.ScramLoginModule" };
    format!(
        "sasl.mechanism={mechanism}\n{LOGIN}.{module} required username=\"{user}\" password=\"{password}\";"
    )
}

/// A token that names the user in this claim. The broker looks in `sub`.
fn token(claim: &str) -> String {
    let claims =
        format!("unsecuredLoginPrincipalClaimName=\"{claim}\" unsecuredLoginStringClaim_{claim}=\"{USER}\"");
    format!("sasl.mechanism=OAUTHBEARER\n{LOGIN}.oauthbearer.OAuthBearerLoginModule required {claims};")
}

/// One test, so that one JVM serves all the modes.
#[test]
fn connects_in_each_mode_and_is_refused_with_wrong_credentials() {
    let cluster = Secured::start();
    let topic = cluster.kafka.topic("secured", 1);
    let stranger = broker_sim::Cluster::builder().tls().start().unwrap();
    let trust = |file: &std::path::Path| {
        format!("ssl.truststore.type=PEM\nssl.truststore.location={}", file.display())
    };
    let keys =
        |file: &std::path::Path| format!("ssl.keystore.type=PEM\nssl.keystore.location={}", file.display());
    let (refused, untrusted) = ("SaslAuthenticationException", "SslAuthenticationException");

    let mut cases = vec![
        ("SSL", "no identity".to_owned(), String::new(), "ok"),
        ("SSL", "another authority".to_owned(), trust(&stranger.ca_file().unwrap()), untrusted),
        ("MUTUAL_TLS", "a certificate".to_owned(), keys(&cluster.keystore_file), "ok"),
        ("MUTUAL_TLS", "no certificate".to_owned(), String::new(), untrusted),
        (
            "MUTUAL_TLS",
            "a stranger's".to_owned(),
            keys(&stranger.client_certificate(USER).unwrap().keystore_file),
            untrusted,
        ),
        (
            "SASL_SSL",
            "no rights".to_owned(),
            password("PLAIN", OUTSIDER, OUTSIDERS_PASSWORD),
            "TopicAuthorizationException",
        ),
        ("SASL_SSL", "a token without a subject".to_owned(), token("name"), refused),
    ];
    for listener in ["SASL_PLAINTEXT", "SASL_SSL"] {
        cases.push((listener, "a token".to_owned(), token("sub"), "ok"));
        for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
            cases.push((listener, mechanism.to_owned(), password(mechanism, USER, PASSWORD), "ok"));
            cases.push((
                listener,
                format!("a wrong {mechanism} password"),
                password(mechanism, USER, "wrong"),
                refused,
            ));
        }
    }

    let (mut args, mut expected) = (vec![topic.clone()], vec![]);
    for (listener, what, properties, outcome) in cases {
        let protocol = if listener == "MUTUAL_TLS" { "SSL" } else { listener };
        let (name, servers, trust) =
            (format!("{listener}, {what}"), cluster.servers(listener), trust(&cluster.ca_file));
        expected.push(format!("{name}: {outcome}"));
        args.extend([
            name,
            format!("bootstrap.servers={servers}\nsecurity.protocol={protocol}\n{trust}\n{properties}"),
        ]);
    }
    let output = tools::run(PROGRAM, &args.iter().map(String::as_str).collect::<Vec<_>>());
    assert_eq!(output.lines().collect::<Vec<_>>(), expected);

    let written: Vec<String> =
        cluster.kafka.read(&topic).iter().map(|record| format!("{}: ok", record.text())).collect();
    expected.retain(|line| line.ends_with(": ok"));
    assert_eq!(written, expected, "only the clients that were let in wrote");
}
