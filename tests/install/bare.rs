//! Every macro, in a crate whose only dependency is kafka-listen.

use std::sync::Arc;

use kafka_listen::prelude::*;

struct Counter;

impl Counter {
    #[kafka_listener(topic = "shouts", group = "count", batch(max = 10, wait = "1ms"), send_to = "lengths")]
    fn count(&self, shouts: Batch<String>) -> Vec<Text<usize>> {
        shouts.values().map(|shout| Text(shout.len())).collect()
    }
}

#[kafka_listener(topic = "words", group = "shout", ordering = key, timeout = "30s", send_to = "shouts")]
async fn shout(word: String, #[header("mark")] mark: Option<String>) -> String {
    word.to_uppercase() + mark.as_deref().unwrap_or("!")
}

fn app(config: KafkaConfig) -> KafkaApp {
    KafkaApp::new(config)
        .topic(NewTopic::new("words"))
        .topic(NewTopic::new("shouts"))
        .state(Arc::new(Counter))
        .listeners(listeners![Counter::count])
        .listener(listener!(shout))
}

fn main() {
    drop(app(KafkaConfig::new("127.0.0.1:9092")));
}

#[cfg(test)]
#[kafka_listen::test]
async fn a_word_is_shouted_and_counted(kafka: TestKafka) {
    let app = app(kafka.config()).start().await.unwrap();
    app.template().send("words", "hello").await.unwrap();
    kafka.settled().await.unwrap();
    assert_eq!(kafka.records("lengths")[0].value().as_deref(), Some(&b"6"[..]));
}
