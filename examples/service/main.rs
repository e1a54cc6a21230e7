//! An axum service beside its listener: `POST /orders` sends to Kafka, and `/health` and `/metrics` report on it.
//!
//! `cargo run --example service` tries its own routes on an embedded broker, and ends.
//! `cargo run --example service -- --serve` goes on until Ctrl-C.

mod visit;

use anyhow::Result;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Router, extract};
use broker_sim::Cluster;
use kafka_listen::Health;
use kafka_listen::prelude::*;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

const ORDERS: &str = "orders";

#[derive(Serialize, Deserialize)]
struct Order {
    dish: String,
}

// Both crates have a `Json` and a `State`. The prelude's are for listeners, and axum's go by their paths.
#[kafka_listener(topic = ORDERS, group = "kitchen")]
async fn on_order(Json(order): Json<Order>) {
    println!("cooking {:?}", order.dish);
}

async fn place_order(
    extract::State(template): extract::State<KafkaTemplate>,
    axum::Json(order): axum::Json<Order>,
) -> StatusCode {
    match template.send(ORDERS, Json(&order)).await {
        Ok(_) => StatusCode::ACCEPTED,
        Err(_) => StatusCode::SERVICE_UNAVAILABLE,
    }
}

async fn health(extract::State(app): extract::State<AppHandle>) -> (StatusCode, axum::Json<Health>) {
    let health = app.health();
    (if health.ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, axum::Json(health))
}

fn routes(app: &RunningApp, metrics: PrometheusHandle) -> Router {
    Router::new()
        .route("/orders", post(place_order).with_state(app.template()))
        .route("/health", get(health).with_state(app.handle()))
        .route("/metrics", get(async move || metrics.render()))
}

#[tokio::main]
async fn main() -> Result<()> {
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).init();
    // The recorder comes before the app, which looks for one as it starts.
    let metrics = PrometheusBuilder::new().install_recorder()?;
    let cluster = Cluster::builder().topic(ORDERS, 3, 1).start()?;
    let config = KafkaConfig::new(cluster.bootstrap_servers());
    let app = KafkaApp::new(config).listeners(listeners![on_order]).start().await?;

    let socket = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", socket.local_addr()?);
    println!("serving {url}/orders, /health and /metrics");
    let server = axum::serve(socket, routes(&app, metrics)).with_graceful_shutdown(app.handle().stopping());
    let server = tokio::spawn(server.into_future());

    if std::env::args().any(|argument| argument == "--serve") {
        app.run_until_signal().await?;
    } else {
        tokio::task::spawn_blocking(move || visit::each_route(&url)).await??;
        app.shutdown().await?;
    }
    Ok(server.await??)
}
