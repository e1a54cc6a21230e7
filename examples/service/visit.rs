//! What a customer, a load balancer and Prometheus would ask of the service.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

pub fn each_route(url: &str) -> Result<()> {
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    let get = |path| anyhow::Ok(agent.get(format!("{url}{path}")).call()?.body_mut().read_to_string()?);

    let placed =
        agent.post(format!("{url}/orders")).content_type("application/json").send(r#"{"dish":"soup"}"#)?;
    ensure!(placed.status() == 202, "the order got {}", placed.status());

    let health = get("/health")?;
    ensure!(health.contains(r#""ready":true"#) && health.contains("on_order"), "/health says {health}");
    println!("/health: {health}");

    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        let metrics = get("/metrics")?;
        let counts_the_order =
            |line: &&str| line.starts_with("messaging_client_consumed") && line.ends_with(" 1");
        if let Some(line) = metrics.lines().find(counts_the_order) {
            println!("/metrics: {line}");
            return Ok(());
        }
        ensure!(Instant::now() < deadline, "the order is not counted in:\n{metrics}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
