use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use super::*;

const NOW: Duration = Duration::from_secs(1000);

fn config() -> SaslConfig {
    let passwords = Passwords::default();
    passwords.set("alice", Some(Password("secret".into())));
    SaslConfig::new(&Settings::default(), "SASL_PLAINTEXT", &passwords)
}

/// Authenticates, including the second step that an OAUTHBEARER refusal takes.
fn log_in(mechanism: Mechanism, message: &str) -> Result<AuthenticatedUser, Denial> {
    match Exchange::Opening(mechanism).step(message.as_bytes(), &config(), |_, _| None, NOW)?.1 {
        SaslProgress::Done(identity) => Ok(identity),
        SaslProgress::Continue(next) => Err(next.step(b"\x01", &config(), |_, _| None, NOW).err().unwrap()),
    }
}

#[test]
fn plain_takes_only_the_users_own_password() {
    for message in ["\0alice\0secret", "alice\0alice\0secret"] {
        assert_eq!(log_in(Mechanism::Plain, message).unwrap().user, "alice");
    }
    for message in [
        "",
        "\0alice\0",
        "\0alice\0Secret",
        "\0bob\0secret",
        "bob\0alice\0secret",
        "\0alice\0secret\0",
        "\0\0",
    ] {
        assert!(log_in(Mechanism::Plain, message).is_err(), "{message:?}");
    }
}

#[test]
fn a_bearer_token_must_be_unsecured_current_and_the_users_own() {
    let send = |authorization_id: &str, token: &str| {
        log_in(
            Mechanism::OAuthBearer,
            &format!("n,{authorization_id},\x01auth=Bearer {token}\x01x=y\x01\x01"),
        )
    };
    let token = unsecured_token("a,b", NOW * 2);
    assert_eq!(send("a=a=2Cb", &token), Ok(AuthenticatedUser { user: "a,b".into(), valid_for: Some(NOW) }));
    assert!(send("a=other", &token).is_err());
    assert_eq!(
        send("", &unsecured_token("a", NOW)),
        Err(r#"the token has expired {"status":"invalid_token"}"#)
    );

    let of = |header: &str, claims: &str| {
        [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part) + ".").concat()
    };
    let none = r#"{"alg":"none"}"#;
    for token in [
        format!("{token}c2lnbmVk"),
        "opaque".to_owned(),
        of(r#"{"alg":"RS256"}"#, r#"{"sub":"a","exp":2000}"#),
        of(none, r#"{"sub":"a"}"#),
        of(none, r#"{"sub":" ","exp":2000}"#),
        of(none, r#"{"sub":"a","exp":2000,"iat":1001}"#),
        of(none, &"[".repeat(100_000)),
    ] {
        assert!(send("", &token).is_err(), "{token}");
    }
    assert!(send("", &of(none, r#"{"sub":"a","exp":1e300}"#)).is_ok());
}

#[test]
fn scram_refuses_malformed_openings_and_unknown_users() {
    let credential = Credential::from_salted_password(ScramMechanism::Sha256, b"salt", b"salted", 4096);
    let open = |message: &str| {
        let find = |user: &str, _| (user == "a=b").then(|| credential.clone());
        scram::Challenge::new(ScramMechanism::Sha256, message, find, "S")
    };
    let challenge = open("n,,n=a=3Db,r=C").unwrap();
    assert_eq!(challenge.message, "r=CS,s=c2FsdA==,i=4096");
    for proof in ["", "c=biws,r=CS", "c=biws,r=CS,p=", "c=biws,r=CS,p=!", "c=biws,r=C,p=AAAA", "r=CS,p=AAAA"]
    {
        assert!(challenge.check_proof(proof).is_err(), "{proof}");
    }
    let long = format!("n,,n=a=3Db,r={}", "C".repeat(5000));
    for message in [
        "",
        "n,,n=a=3Db",
        "n,,n=a=3Db,r=",
        "p=tls-unique,,n=a=3Db,r=C",
        "n,a=x,n=a=3Db,r=C",
        "n,,n=x,r=C",
        &long,
    ] {
        assert!(open(message).is_err(), "{message}");
    }
    assert!(!format!("{credential:?} {:?}", Password("salted".into())).contains("salt"));
}
