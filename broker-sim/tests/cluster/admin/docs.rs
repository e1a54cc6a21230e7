//! The manual says what the code does.

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};

const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/broker-sim.md");

#[test]
fn the_manual_lists_exactly_the_apis_that_are_advertised() {
    let (_cluster, client) = super::start(1);
    let advertised = client
        .any_broker()
        .call(
            3,
            &ApiVersionsRequest::default()
                .with_client_software_name(wire::text("test"))
                .with_client_software_version(wire::text("1")),
        )
        .unwrap()
        .api_keys;
    let rows = advertised.iter().map(|api| {
        let name = ApiKey::try_from(api.api_key).unwrap();
        format!("| {} | {name:?} | {}–{} |", api.api_key, api.min_version, api.max_version)
    });
    let rows: Vec<_> = rows.collect();

    let manual = std::fs::read_to_string(MANUAL).unwrap();
    let table = manual.lines().skip_while(|line| *line != "| Key | API | Versions |").skip(2);
    let listed: Vec<_> = table.take_while(|line| line.starts_with('|')).collect();
    assert!(listed == rows, "the table in {MANUAL} should be:\n{}", rows.join("\n"));
}

#[cfg(feature = "cli")]
#[test]
fn the_manual_has_a_row_for_each_call() {
    const CALLS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/broker-sim-cli.md");
    const SECURITY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/broker-sim-security.md");
    let help =
        std::process::Command::new(env!("CARGO_BIN_EXE_broker-sim")).arg("--help").output().unwrap().stdout;
    let (help, manual) = (
        String::from_utf8(help).unwrap(),
        [CALLS, SECURITY].map(|path| std::fs::read_to_string(path).unwrap()).concat(),
    );
    let commands = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands: Vec<_> = commands.map_while(|line| line.split_whitespace().next()).collect();
    let undocumented = commands.into_iter().filter(|name| !manual.contains(&format!("\n| `{name}` |")));
    assert_eq!(undocumented.collect::<Vec<_>>(), ["start", "help"]);
}
