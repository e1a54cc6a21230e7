//! Reading records, and waiting for them.

use std::time::Duration;

use anyhow::Result;
use kafka_listen::prelude::*;

use crate::start;

#[kafka_listener(topic = "in", group = "g", send_to = "out")]
async fn double(Text(number): Text<u32>) -> Json<u32> {
    Json(2 * number)
}

#[kafka_listen::test(topics = [("t", 2)])]
async fn records_are_whole_and_in_order_of_partition(kafka: TestKafka) -> Result<()> {
    let template = KafkaTemplate::new(&kafka.config()).await?;
    template
        .send_record(ProducerRecord::new("t", "v").key("k").partition(1).timestamp(7).header("h", "1"))
        .await?;
    template.send_record(ProducerRecord::new("t", Tombstone).partition(0).timestamp(8)).await?;
    let tombstone = ConsumerRecord::new("t", 0, 0, None).with_timestamp(8);
    let full = ConsumerRecord::new("t", 1, 0, Some("v".into()))
        .with_key("k")
        .with_timestamp(7)
        .with_header("h", "1");
    assert_eq!(kafka.records("t"), [tombstone, full]);
    assert_eq!(kafka.next::<Option<String>>("t").await?.timestamp(), 7);
    assert_eq!(kafka.next::<Option<String>>("t").await?.timestamp(), 8);
    Ok(())
}

#[kafka_listen::test(topics = ["t"])]
#[should_panic(expected = "cannot read topic `t`")]
async fn a_partition_with_no_leader_is_not_taken_for_empty(kafka: TestKafka) {
    kafka.kill_leader("t", 0).unwrap();
    kafka.records("t");
}

#[kafka_listen::test(topics = ["in"])]
async fn typed_waits_return_what_listeners_send(kafka: TestKafka) -> Result<()> {
    let (app, ..) = start(kafka.config(), listeners![double]).await;
    (1..=3).for_each(|number| drop(app.template().send("in", Text(number))));

    let (one, other) = tokio::try_join!(kafka.next::<Json<u32>>("out"), kafka.next::<Json<u32>>("out"))?;
    assert_eq!(one.value().0 + other.value().0, 2 + 4);
    let all = kafka.wait_for::<Json<u32>>("out", 3).await?;
    assert_eq!(all.iter().map(|record| record.value().0).collect::<Vec<_>>(), [2, 4, 6]);
    assert_eq!(kafka.next::<String>("out").await?.value(), "6");

    let error = kafka.values::<Json<bool>>("out").await.unwrap_err().to_string();
    assert!(error.starts_with("offset 0 of out-0 is not a `") && error.contains("boolean"), "{error}");
    Ok(())
}

#[kafka_listen::test(topics = ["in"])]
async fn output_that_never_comes_is_traced_to_the_dead_letters(kafka: TestKafka) -> Result<()> {
    let (app, ..) = start(kafka.config(), listeners![double]).await;
    app.template().send("in", "no number");
    kafka.settled().await?;
    let error =
        kafka.with_timeout(Duration::ZERO).wait_for::<String>("out", 1).await.unwrap_err().to_string();
    let letter = "offset 0 of in-dlt-0 is a dead letter from `in`: cannot decode the value";
    for part in ["1 record(s) on `out` (it has 0)", "`in` has 1 record(s), for `double`", letter] {
        assert!(error.contains(part), "{error}");
    }
    Ok(())
}

#[kafka_listen::test]
async fn output_that_never_comes_is_traced_to_a_misspelt_topic_or_a_dropped_app(
    kafka: TestKafka,
) -> Result<()> {
    let why =
        async || kafka.with_timeout(Duration::ZERO).next::<String>("out").await.unwrap_err().to_string();
    let (app, ..) = start(kafka.config(), listeners![double]).await;
    app.template().send("inn", Text(1));
    kafka.settled().await?;
    let error = why().await;
    assert!(
        error.contains("`inn` has 1 record(s)\n  - nothing has been sent to the topics of listener `double`"),
        "{error}"
    );

    drop(app);
    let error = why().await;
    assert!(error.contains("was the app dropped"), "{error}");
    Ok(())
}

/// Needs the app's state, as a schema registry's decoder does.
struct Prefixed(String);

impl Decode for Prefixed {
    async fn decode(bytes: &[u8], context: &DecodeContext<'_>) -> Result<Self, DecodeError> {
        Ok(Self(format!("{}{}", context.state::<&str>()?, String::from_utf8_lossy(bytes))))
    }
}

#[kafka_listen::test(topics = ["in"])]
async fn a_decoder_gets_the_state_of_the_app(kafka: TestKafka) -> Result<()> {
    let app = KafkaApp::new(kafka.config()).state("no. ").listeners(listeners![double]).start().await?;
    app.template().send("in", Text(1));
    assert_eq!(kafka.next::<Prefixed>("out").await?.value().0, "no. 2");
    Ok(())
}

#[kafka_listen::test(topics = ["in"])]
async fn a_decoder_gets_the_state_of_the_kit_with_or_without_an_app(kafka: TestKafka) -> Result<()> {
    KafkaTemplate::new(&kafka.config()).await?.send("in", Text(1)).await?;
    let with_state = kafka.with_state("kit's ");
    assert!(kafka.values::<Prefixed>("in").await.is_err());
    assert_eq!(with_state.values::<Prefixed>("in").await?[0].0, "kit's 1");

    let _app = KafkaApp::new(kafka.config()).state("app's ").listeners(listeners![double]).start().await?;
    assert_eq!(with_state.next::<Prefixed>("out").await?.value().0, "kit's 2");
    assert_eq!(kafka.values::<Prefixed>("out").await?[0].0, "app's 2");
    Ok(())
}

impl Encode for Prefixed {
    fn encode<'a>(
        &'a self,
        buffer: &'a mut Vec<u8>,
        context: &mut EncodeContext<'_>,
    ) -> Result<Option<&'a [u8]>, EncodeError> {
        buffer.extend(format!("{}{}", context.state::<&str>()?, self.0).bytes());
        Ok(Some(buffer))
    }
}

#[kafka_listen::test(topics = ["out"])]
async fn the_services_clone_of_an_adopted_template_gets_the_state_of_the_app(kafka: TestKafka) -> Result<()> {
    let template = KafkaTemplate::new(&kafka.config()).await?;
    assert!(template.send("out", Prefixed("1".into())).await.is_err());
    let _app = KafkaApp::new(kafka.config()).state("no. ").with_template(template.clone()).start().await?;
    template.send("out", Prefixed("2".into())).await?;
    assert_eq!(kafka.values::<String>("out").await?, ["no. 2"]);
    Ok(())
}
