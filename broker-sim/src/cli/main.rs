//! The `broker-sim` binary.

fn main() -> std::process::ExitCode {
    broker_sim::cli::main()
}
