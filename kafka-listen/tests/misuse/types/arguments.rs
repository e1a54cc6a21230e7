use kafka_listen::prelude::*;

mod axum {
    pub struct Json<T>(pub T);
}

struct NotClone;

const SECONDS: u64 = 30;

#[kafka_listener(topic = "a")]
async fn wrong_json(_: Topic, _: axum::Json<String>, _: Attempt) {}

#[kafka_listener(topic = "a")]
async fn bare_number(_: u64) {}

#[kafka_listener(topic = "a")]
async fn state_that_cannot_be_cloned(_: State<NotClone>) {}

#[kafka_listener(topic = "a")]
async fn bare_number_in_a_header(#[header("count")] _: u32) {}

#[kafka_listener(topic = "a")]
async fn returns_a_value() -> String {
    String::new()
}

#[kafka_listener(topic = "a", timeout = SECONDS)]
async fn const_of_the_wrong_type() {}

#[kafka_listener(topic = "a")]
async fn batch_beside_a_key(_: Batch, _: Key<String>) {}

#[kafka_listener(topic = "a")]
async fn two_acknowledgments(_: Acknowledgment, _: Acknowledgment) {}

#[kafka_listener(topic = "a", batch(max = 10))]
async fn batch_options_for_one_record(_: String) {}

#[kafka_listener(topic = "a")]
async fn not_send() {
    let counted = std::rc::Rc::new(());
    std::future::ready(()).await;
    drop(counted);
}

#[kafka_listener(topic = "a", send_to = "b")]
async fn sends_nothing() -> anyhow::Result<()> {
    Ok(())
}

#[kafka_listener(topic = "a", send_to = "b")]
async fn sends_a_bare_number() -> u64 {
    7
}

#[kafka_listener(topic = "a", send_to)]
async fn answers_a_batch(_: Batch) -> String {
    String::new()
}

#[kafka_listener(topic = "a", transactional)]
async fn transactional_and_manual(_: String, _: Acknowledgment) {}

fn main() {}
