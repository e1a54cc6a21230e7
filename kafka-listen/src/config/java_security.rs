//! Java's logins and PEM stores, as librdkafka's properties.

use regex_lite::Regex;

const MODULES: [&str; 2] = ["PlainLoginModule", "ScramLoginModule"];

/// The properties that say the same as this one of Java's, if there are such.
pub(super) fn translate(name: &str, value: &str) -> Option<Vec<(&'static str, String)>> {
    let is_pem = [".pem", ".crt"].iter().any(|extension| value.to_ascii_lowercase().ends_with(extension));
    let names: &[&str] = match name {
        "sasl.jaas.config" => return credentials(value).map(Vec::from),
        "ssl.truststore.location" if is_pem => &["ssl.ca.location"],
        "ssl.keystore.location" if is_pem => &["ssl.certificate.location", "ssl.key.location"],
        _ => return None,
    };
    Some(names.iter().map(|name| (*name, value.to_owned())).collect())
}

/// The user name and the password, if the entry is a plain or SCRAM login with nothing else in it.
fn credentials(entry: &str) -> Option<[(&'static str, String); 2]> {
    let option = r#"(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;"'“‘]+))"#;
    let [option, escape] =
        [option, r"\\(.)"].map(|pattern| Regex::new(pattern).expect("the pattern is right"));
    let module = entry.split_whitespace().next()?.rsplit('.').next()?;
    let (mut username, mut password) = (None, None);
    for found in option.captures_iter(entry) {
        let value = escape.replace_all(found.iter().skip(2).flatten().next()?.as_str(), "$1").into_owned();
        match &found[1] {
            "username" => username = Some(value),
            "password" => password = Some(value),
            _ => return None,
        }
    }
    MODULES.contains(&module).then_some([("sasl.username", username?), ("sasl.password", password?)])
}
