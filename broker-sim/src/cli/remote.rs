//! Sending a call to a running cluster.

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{DEFAULT_CONTROL_PORT, Remote, output, show};
use crate::control::Call;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
struct ErrorBody {
    error: String,
}

impl Remote {
    pub(super) fn run(&self, call: &Call) -> Result<()> {
        let url = match self.control.as_deref().map(|url| url.trim().trim_end_matches('/')) {
            Some(url) if url.contains("://") => url.to_owned(),
            Some(address) => format!("http://{address}"),
            None => format!("http://127.0.0.1:{DEFAULT_CONTROL_PORT}"),
        };
        let reply = send(&url, call)?;
        if self.json {
            return output::print([reply.trim_end().to_owned()]);
        }
        output::print(show::lines(call, &reply).with_context(|| not_ours(&url))?)
    }
}

fn send(url: &str, call: &Call) -> Result<String> {
    let named: Map<String, Value> = serde_json::from_value(serde_json::to_value(call)?)?;
    let (name, arguments) = named.into_iter().next().context("a call has a name")?;
    // The endpoint is on this machine, so ignore any proxy in the environment.
    let agent = ureq::Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .build()
        .new_agent();
    let sent =
        agent.post(format!("{url}/{name}")).content_type("application/json").send(arguments.to_string());
    let mut response = sent.map_err(|error| {
        anyhow!(
            "no cluster answers at {url} ({error}); give --control the URL that `broker-sim start` printed"
        )
    })?;
    let mut reply = String::new();
    response
        .body_mut()
        .as_reader()
        .read_to_string(&mut reply)
        .with_context(|| format!("cannot read the reply of {url}"))?;
    if !response.status().is_success() {
        bail!(
            serde_json::from_str(&reply).map_or_else(|_| not_ours(url), |failure: ErrorBody| failure.error)
        );
    }
    Ok(reply)
}

fn not_ours(url: &str) -> String {
    format!("{url} does not answer like the control endpoint of broker-sim {}", env!("CARGO_PKG_VERSION"))
}
