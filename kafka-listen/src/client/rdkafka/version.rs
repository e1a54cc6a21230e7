//! Refuses to run on a librdkafka other than the tested one.
//!
//! The exact requirement on rdkafka-sys fixes the bundled source, but any crate in a build can turn on its feature
//! `dynamic-linking`, and the system's library is then used.

use crate::error::ConfigError;

/// Major, minor and revision.
const TESTED: [u8; 3] = [2, 16, 0];

pub(super) fn check_linked() -> Result<(), ConfigError> {
    check(rdkafka::util::get_rdkafka_version().0)
}

/// `version` has a byte each for major, minor, revision and pre-release, where 0xff is a final release.
fn check(version: i32) -> Result<(), ConfigError> {
    let [major, minor, revision, pre_release] = version.to_be_bytes();
    if [major, minor, revision] == TESTED && pre_release == 0xff {
        return Ok(());
    }
    let stage = if pre_release == 0xff { "" } else { " (a pre-release)" };
    let tested = TESTED.map(|part| part.to_string()).join(".");
    Err(ConfigError::new(format!(
        "this program is linked with librdkafka {major}.{minor}.{revision}{stage}, and kafka-listen runs only on \
         {tested}; `cargo tree -e features -i rdkafka-sys` shows which crate turns on `dynamic-linking`"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bundled_librdkafka_is_accepted_and_any_other_is_named() {
        check_linked().unwrap();
        for (version, named) in
            [(0x0211_00ff, "2.17.0,"), (0x0210_01ff, "2.16.1,"), (0x0210_0001, "pre-release")]
        {
            let message = check(version).unwrap_err().to_string();
            assert!(message.contains(named) && message.contains("only on 2.16.0"), "{message}");
        }
    }
}
