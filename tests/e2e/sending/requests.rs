//! Requests, and who gets their replies.

use std::time::Duration;

use kafka_listen::prelude::*;
use kafka_listen::{RequestError, Requester};
use support::{Kafka, unique, wait};

/// Answers twice, by Spring's headers alone. It says nothing to "ignore me".
async fn answer(request: ConsumerRecord<String>, template: KafkaTemplate) {
    let header = |name| request.headers().get(name).unwrap();
    let partition = i32::from_be_bytes(header("kafka_replyPartition").try_into().unwrap());
    for text in
        [request.value().as_str(), "a second reply"].into_iter().filter(|_| request.value() != "ignore me")
    {
        let reply = ProducerRecord::new(str::from_utf8(header("kafka_replyTopic")).unwrap(), text);
        template.send_record(
            reply.partition(partition).header("kafka_correlationId", header("kafka_correlationId")),
        );
    }
}

async fn start() -> (Kafka, String, RunningApp) {
    let kafka = Kafka::start();
    let topic = kafka.topic("requests", 2);
    let responder = Listener::builder("responder").topic(&topic).group(unique("responder")).handler(answer);
    let app = KafkaApp::new(kafka.config()).listener(responder).start().await.unwrap();
    (kafka, topic, app)
}

#[tokio::test]
async fn instances_that_share_a_reply_topic_each_get_their_own_replies() {
    let (kafka, topic, app) = start().await;
    let (replies, mut requests) = (kafka.topic("replies", 3), tokio::task::JoinSet::new());
    for instance in 0..3 {
        let requester = Requester::new(&kafka.config(), &replies).await.unwrap().with_timeout(wait::DEADLINE);
        for number in instance * 100..(instance + 1) * 100 {
            let (requester, topic) = (requester.clone(), topic.clone());
            requests.spawn(async move {
                requester.request::<Text<u32>>(topic, Text(number)).await.unwrap().0 == number
            });
        }
    }
    assert_eq!(wait::within("the replies", requests.join_all()).await, [true; 300]);
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_request_that_fails_says_how_and_the_next_one_works() {
    let ((kafka, topic, app), replies) = (start().await, unique("replies"));
    let error = Requester::new(&kafka.config().set("create_topics", false), &replies).await.unwrap_err();
    assert!(error.to_string().contains(&replies), "{error}");
    let requester = Requester::with_template(app.template(), &kafka.config(), &replies)
        .await
        .unwrap()
        .with_timeout(wait::DEADLINE);

    let unanswered =
        requester.with_timeout(Duration::from_millis(50)).request::<String>(&topic, "ignore me").await;
    assert!(matches!(unanswered, Err(RequestError::TimedOut { .. })), "{unanswered:?}");
    assert!(matches!(requester.request::<String>("not a topic", "v").await, Err(RequestError::Send(_))));
    assert!(matches!(requester.request::<Json<u8>>(&topic, "text").await, Err(RequestError::Decode(_))));

    let reply =
        requester.request_record::<String>(ProducerRecord::new(&topic, "hello").key("k")).await.unwrap();
    assert_eq!((reply.topic().as_str(), reply.value().as_str()), (replies.as_str(), "hello"));
    app.shutdown().await.unwrap();
}

/// A reply, after the text that the app has as its state.
struct Prefixed(String);

impl Decode for Prefixed {
    async fn decode(bytes: &[u8], context: &DecodeContext<'_>) -> Result<Self, DecodeError> {
        Ok(Self(format!("{}{}", context.state::<String>()?, String::from_utf8_lossy(bytes))))
    }
}

#[tokio::test]
async fn a_requester_on_an_adopted_template_decodes_with_the_state_of_the_app() {
    let (kafka, topic, responder) = start().await;
    let template = KafkaTemplate::new(&kafka.config()).await.unwrap();
    let requester = Requester::with_template(template.clone(), &kafka.config(), unique("replies")).await;
    let requester = requester.unwrap().with_timeout(wait::DEADLINE);
    let app = KafkaApp::new(kafka.config()).state("re: ".to_owned()).with_template(template);
    let app = app.start().await.unwrap();

    let Prefixed(reply) = requester.request(&topic, "hello").await.unwrap();
    assert_eq!(reply, "re: hello");
    app.shutdown().await.unwrap();
    responder.shutdown().await.unwrap();
}
