//! The `kafka-listen` binary.

fn main() -> std::process::ExitCode {
    kafka_listen::cli::run(std::env::args_os().skip(1))
}
