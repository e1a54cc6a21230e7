//! The `kafka-listen` binary.

fn main() -> std::process::ExitCode {
    kafka_listen::cli::main()
}
