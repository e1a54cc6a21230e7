//! Each misuse of the macros gets one error, on the offending token, that says what to write.
//!
//! After changing a message, run this with `TRYBUILD=overwrite` and review the `.stderr` files.

use std::path::Path;
use std::process::Command;

/// trybuild checks the cases in a target folder of its own, where it would spend minutes building the C libraries
/// again. Nothing is linked, so Cargo is told to skip those build scripts.
fn cases() -> trybuild::TestCases {
    let host = Command::new("rustc").args(["--print", "host-tuple"]).output().unwrap().stdout;
    let host = str::from_utf8(&host).unwrap().trim();
    let overrides = ["rdkafka", "z", "zstd"].map(|library| format!("[target.{host}.{library}]\n"));
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("tests").join("trybuild/.cargo");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("config.toml"), overrides.concat()).unwrap();
    trybuild::TestCases::new()
}

#[test]
fn wrong_options_and_signatures_do_not_compile() {
    cases().compile_fail("tests/misuse/syntax/*.rs");
}

#[test]
#[ignore = "quotes the wording of Rust 1.95: cargo test -p kafka-listen --test misuse -- --ignored"]
fn wrong_types_do_not_compile() {
    cases().compile_fail("tests/misuse/types/*.rs");
}
