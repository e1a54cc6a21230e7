//! Requests to a listener that echoes them, `concurrency` at a time.

use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt, stream};
use kafka_listen::prelude::*;
use trial::{Outcome, Samples, Stopwatch, Trial};

async fn echo(value: Bytes) -> Bytes {
    value
}

pub async fn run(trial: &Trial) -> anyhow::Result<Outcome> {
    let config = crate::config(trial);
    let listener = Listener::builder("bench")
        .topic(&trial.topic)
        .group(&trial.group)
        .ordering(Ordering::None)
        .replies()
        .handler(echo);
    let requester = Requester::new(&config, format!("{}-replies", trial.group)).await?;
    let app = KafkaApp::new(config).listener(listener).start().await?;

    let stopwatch = Stopwatch::new(trial.records);
    let ask = async |(_, value): (&str, &str)| {
        let reply: String = requester.request(trial.topic.as_str(), value).await?;
        ensure!(reply == value, "a request got the reply to another");
        stopwatch.count();
        Ok(())
    };
    stream::iter(Samples::new(trial).iter()).map(Ok).try_for_each_concurrent(trial.concurrency, ask).await?;
    app.shutdown().await?;
    Ok(stopwatch.outcome())
}
