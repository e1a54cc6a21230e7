//! Runs the target that `FUZZ_TARGET` names under libFuzzer, with its seeds added to the folder `FUZZ_CORPUS`.

#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use broker_sim::fuzzing::{BATCH, FRAME, SEGMENT, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| match env::var("FUZZ_TARGET").as_deref() {
    Ok("frame") => FRAME,
    Ok("batch") => BATCH,
    Ok("segment") => SEGMENT,
    _ => panic!("FUZZ_TARGET must be frame, batch or segment"),
});

fn write_seeds() {
    let corpus = PathBuf::from(env::var_os("FUZZ_CORPUS").expect("FUZZ_CORPUS names a folder"));
    for (number, seed) in (TARGET.seeds)().into_iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).expect("the corpus can be written");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| {
    (TARGET.run)(input);
});
