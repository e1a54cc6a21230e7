//! The service as a requester, for the memory of its reply reader.

use std::time::Duration;

use anyhow::bail;
use kafka_listen::Requester;
use kafka_listen::prelude::*;
use tokio::task::JoinSet;

/// Sends some requests at once, prints each reply, and stays until the input closes.
pub async fn run(arguments: &[String]) -> anyhow::Result<()> {
    let [servers, requests, replies, count] = arguments else {
        bail!("the arguments are the servers, the two topics and the number of requests");
    };
    let requester =
        Requester::new(&KafkaConfig::new(servers), replies).await?.with_timeout(Duration::from_secs(3600));
    let mut answers = JoinSet::new();
    for _ in 0..count.parse()? {
        let (requester, topic) = (requester.clone(), requests.clone());
        answers.spawn(async move { requester.request::<String>(topic, "request").await });
    }
    while let Some(answer) = answers.join_next().await {
        println!("{}", answer??);
    }
    std::io::stdin().lines().for_each(drop);
    Ok(())
}
