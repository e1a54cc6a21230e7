//! Reads the user name and the password out of Java's `sasl.jaas.config`.

use regex_lite::Regex;

const MODULES: [&str; 2] = ["PlainLoginModule", "ScramLoginModule"];

/// The librdkafka properties that say the same, if the entry is a plain or SCRAM login with nothing else in it.
pub(super) fn credentials(entry: &str) -> Option<[(&'static str, String); 2]> {
    let option = r#"(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;"']+))"#;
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
