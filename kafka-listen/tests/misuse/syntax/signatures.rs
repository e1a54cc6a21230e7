use kafka_listen::prelude::*;

#[kafka_listener(topic = "a")]
struct NotAFunction;

#[kafka_listener(topic = "a", timeout = "1s")]
fn plain_with_a_timeout() {}

#[kafka_listener(topic = "a")]
async fn generic<T: Decode>(_: T) {}

#[kafka_listener(topic = "a")]
async fn anonymous(_: impl Decode) {}

#[kafka_listener(topic = "a")]
async fn borrowed(_: &str) {}

#[kafka_listener(topic = "a")]
unsafe fn not_safe() {}

#[kafka_listener(topic = "a")]
async fn unnamed_header(#[header] _: String) {}

#[kafka_listener(topic = "a")]
async fn two_headers(#[header("a")] #[header("b")] _: String) {}

struct Service;

impl Service {
    #[kafka_listener(topic = "a")]
    async fn exclusive(&mut self) {}

    #[kafka_listener(topic = "a")]
    async fn consuming(self) {}

    #[kafka_listener(topic = "a")]
    async fn no_receiver(_: State<std::sync::Arc<Self>>) {}
}

fn main() {
    let _ = listeners![borrowed()];
    let _ = listeners!["borrowed"];
}
