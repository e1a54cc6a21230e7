//! The modes in which a template sends.

use kafka_listen::prelude::*;
use trial::{HEADERS, Outcome, Samples, Stopwatch, Trial};

pub async fn with_callbacks(trial: &Trial) -> anyhow::Result<Outcome> {
    let template = KafkaTemplate::new(&crate::config(trial)).await?;
    let topic = TopicName::from(trial.topic.as_str());
    let headers = HEADERS.iter().fold(Headers::new(), |headers, (name, value)| headers.with(name, value));
    let stopwatch = Stopwatch::new(trial.records);
    for (index, (key, value)) in Samples::new(trial).iter().enumerate() {
        let sending = if trial.headers {
            template.send_record(ProducerRecord::new(topic.clone(), value).key(key).headers(headers.clone()))
        } else {
            template.send_keyed(&trial.topic, key, value)
        };
        sending
            .add_callback(move |_| _ = stopwatch.count(), |error| eprintln!("a send failed: {error}"))
            .await;
        if index == 0 {
            stopwatch.started().await;
        }
    }
    stopwatch.finished().await;
    Ok(stopwatch.outcome())
}

pub async fn awaited(trial: &Trial) -> anyhow::Result<Outcome> {
    let template = KafkaTemplate::new(&crate::config(trial)).await?;
    let stopwatch = Stopwatch::new(trial.records);
    for (key, value) in Samples::new(trial).iter() {
        template.send_keyed(&trial.topic, key, value).await?;
        stopwatch.count();
    }
    Ok(stopwatch.outcome())
}

pub async fn in_transactions(trial: &Trial) -> anyhow::Result<Outcome> {
    let template = KafkaTemplate::new(&crate::config(trial)).await?;
    let stopwatch = Stopwatch::new(trial.records);
    for (key, value) in Samples::new(trial).iter() {
        let send_one = async |transaction: KafkaTemplate| {
            drop(transaction.send_keyed(&trial.topic, key, value));
            anyhow::Ok(())
        };
        template.transaction(send_one).await?;
        stopwatch.count();
    }
    template.close().await?;
    Ok(stopwatch.outcome())
}
