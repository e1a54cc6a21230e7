//! Keeps kafka-listen from calling a function of rdkafka-sys that hands out a C enum as a Rust enum.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex_lite::Regex;

/// The one enum that librdkafka returns and that no broker has a say in.
const LOCAL_ENUM: &str = "rd_kafka_conf_res_t";

fn cargo(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The source of the bindings that this build uses.
fn bindings() -> String {
    let host = captures(r"host: (\S+)", &cargo(&["-vV"])).pop_first().unwrap();
    let metadata = cargo(&["metadata", "--format-version=1", "--locked", "--filter-platform", &host]);
    let metadata: serde_json::Value = serde_json::from_str(&metadata).unwrap();
    let mut packages = metadata["packages"].as_array().unwrap().iter();
    let manifest = &packages.find(|package| package["name"] == "rdkafka-sys").unwrap()["manifest_path"];
    fs::read_to_string(Path::new(manifest.as_str().unwrap()).with_file_name("src/bindings.rs")).unwrap()
}

fn captures(pattern: &str, text: &str) -> BTreeSet<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
}

/// The first word.
fn name(text: &str) -> String {
    words(text).next().unwrap().to_owned()
}

/// The functions that return an enum, write one through a pointer, or pass one to a callback.
fn functions_with_enum_outputs(bindings: &str) -> BTreeSet<String> {
    let mut enums: BTreeSet<String> = bindings.split("pub enum ").skip(1).map(name).collect();
    assert!(enums.remove(LOCAL_ENUM));
    let declarations = || bindings.split(';').filter_map(|text| text.rsplit_once("pub ")?.1.split_once(' '));
    let has_enum = |text| words(text).any(|word| enums.contains(word));
    let callbacks: BTreeSet<String> = declarations()
        .filter(|(kind, text)| *kind == "type" && text.contains("fn(") && has_enum(text))
        .map(|(_, text)| name(text))
        .collect();
    let hands_out_enum = |text| {
        str::split_once(text, "->").is_some_and(|(_, returned)| has_enum(returned))
            || text.split_once("fn(").is_some_and(|(_, callback)| has_enum(callback))
            || text.split("*mut ").skip(1).any(|pointee| enums.contains(&name(pointee)))
            || words(text).any(|word| callbacks.contains(word))
    };
    let functions = declarations().filter(|(kind, text)| *kind == "fn" && hands_out_enum(text));
    functions.map(|(_, text)| name(text)).collect()
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// A file without its comments.
fn code_of(path: &Path) -> String {
    let text = fs::read_to_string(path).unwrap();
    text.split_inclusive('\n').filter(|line| !line.trim().starts_with("//")).collect()
}

#[test]
fn every_function_that_hands_out_an_enum_is_declared_again_with_integers() {
    let unsound = functions_with_enum_outputs(&bindings());
    for example in ["rd_kafka_flush", "rd_kafka_message_timestamp", "rd_kafka_conf_set_rebalance_cb"] {
        assert!(unsound.contains(example), "the scan misses {example}");
    }

    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("kafka-listen/src");
    let ffi = source.join("client/rdkafka/ffi.rs");
    let declarations = |text: &str| captures(r"fn (rd_kafka_\w+)", text);
    let in_ffi = declarations(&fs::read_to_string(&ffi).unwrap());
    for path in files(&source).into_iter().filter(|path| *path != ffi) {
        let code = code_of(&path);
        let bypasses_ffi = code.contains("rdkafka_sys") || code.contains("bindings");
        let mut used = &(&captures(r"(rd_kafka_\w+)", &code) & &unsound) - &declarations(&code);
        used.retain(|function| bypasses_ffi || !in_ffi.contains(function));
        assert!(
            used.is_empty(),
            "{} must take {used:?} from a declaration in client/rdkafka/ffi.rs",
            path.display()
        );
    }
}

/// The rdkafka crate's consumers, producers and admin client read a broker's code into an enum, and so do these methods
/// of its `Client`.
#[test]
fn the_rdkafka_crates_calls_that_return_a_brokers_code_are_not_used() {
    let unsound = r"((?:Base|Stream)Consumer|(?:Base|Threaded|Future)Producer|\.fetch_(?:metadata|watermarks|group_list)\()";
    assert_eq!(captures(unsound, "let c: BaseConsumer; c.fetch_metadata(").len(), 2);
    let client = Path::new(env!("CARGO_MANIFEST_DIR")).join("kafka-listen/src/client");
    for path in files(&client).into_iter().filter(|path| !path.ends_with("tests.rs")) {
        let code = code_of(&path);
        let without_tests = code.split("\nmod tests {").next().unwrap();
        assert_eq!(captures(unsound, without_tests), BTreeSet::new(), "in {}", path.display());
    }
}
