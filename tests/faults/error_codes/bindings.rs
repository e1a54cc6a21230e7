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

#[test]
fn every_function_that_hands_out_an_enum_is_declared_again_with_integers() {
    let unsound = functions_with_enum_outputs(&bindings());
    for example in ["rd_kafka_flush", "rd_kafka_message_timestamp", "rd_kafka_conf_set_rebalance_cb"] {
        assert!(unsound.contains(example), "the scan misses {example}");
    }

    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("kafka-listen/src");
    let ffi = source.join("client/rdkafka/ffi.rs");
    let declared = captures(r"fn (rd_kafka_\w+)", &fs::read_to_string(&ffi).unwrap());
    for path in files(&source).into_iter().filter(|path| *path != ffi) {
        let text = fs::read_to_string(&path).unwrap();
        let is_call = |line: &&str| line.contains("rd_kafka_") && !line.trim().starts_with("//");
        let code: String = text.split_inclusive('\n').filter(is_call).collect();
        let bypasses_ffi = text.contains("rdkafka_sys");
        let mut used = &captures(r"(rd_kafka_\w+)", &code) & &unsound;
        used.retain(|function| bypasses_ffi || !declared.contains(function));
        assert!(
            used.is_empty(),
            "{} must take {used:?} from a declaration in client/rdkafka/ffi.rs",
            path.display()
        );
    }
}
