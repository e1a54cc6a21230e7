//! What a `read_committed` reader sees of transactions.

use std::sync::Arc;

use anyhow::bail;
use kafka_listen::prelude::*;
use kafka_listen::{Error, TransactionError};
use support::listening::read_committed;
use support::wait;

use super::start;

async fn commit(template: &KafkaTemplate, topic: &str, value: &str) -> Result<(), Error> {
    template
        .transaction(async |tx| {
            drop(tx.send(topic, value));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn it_commits_on_ok_and_aborts_on_an_error_a_panic_or_cancellation() {
    let (kafka, topic, _) = start(1).await;
    // With one producer, each transaction shows that the last has left it fit for use.
    let template = KafkaTemplate::new(&kafka.config().set("max_transactions", 1)).await.unwrap();
    commit(&template, &topic, "first").await.unwrap();
    for ending in ["error", "panic", "cancellation"] {
        let (template, topic, (written, is_written)) =
            (template.clone(), topic.clone(), tokio::sync::oneshot::channel());
        let work = async move |tx: KafkaTemplate| {
            written.send(tx.send(topic, ending).await?).unwrap();
            match ending {
                "error" => bail!("no"),
                "panic" => panic!("a transaction with a bug"),
                _ => std::future::pending::<anyhow::Result<()>>().await,
            }
        };
        let task = tokio::spawn(async move { template.transaction(work).await });
        wait::within("the send", is_written).await.unwrap();
        if ending == "cancellation" {
            task.abort();
        }
        assert!(!matches!(task.await, Ok(Ok(()))));
    }
    let leaked = template.transaction(async |tx| anyhow::Ok(tx)).await.unwrap();
    let last = async |tx: KafkaTemplate| {
        assert!(matches!(leaked.send(&topic, "leaked").await, Err(SendError::TransactionEnded)));
        anyhow::Ok(tx.send(&topic, "last").await?)
    };
    template.transaction(last).await.unwrap();
    assert_eq!(read_committed(&kafka, &topic).await, ["first", "last"]);
}

#[tokio::test]
async fn a_send_that_fails_aborts_it_and_is_named() {
    let (kafka, topic, template) = start(1).await;
    let small = kafka.topic_with("small", 1, &[("max.message.bytes", "1000")]);
    let both = async |tx: KafkaTemplate| {
        drop([tx.send(&topic, "aborted"), tx.send(&small, vec![0; 5_000])]);
        Ok(())
    };
    let error: Error = template.transaction(both).await.unwrap_err();
    assert!(
        matches!(&error, Error::Transaction(TransactionError::Aborted(why)) if why.contains(&small)),
        "{error}"
    );

    commit(&template, &topic, "next").await.unwrap();
    assert_eq!(read_committed(&kafka, &topic).await, ["next"]);
}

#[tokio::test]
async fn transactions_of_several_instances_run_side_by_side() {
    let (kafka, topic, first) = start(1).await;
    let instances = [first, KafkaTemplate::new(&kafka.config()).await.unwrap()];
    let (all_open, mut tasks) = (Arc::new(tokio::sync::Barrier::new(4)), tokio::task::JoinSet::new());
    for number in 0..4 {
        let (template, topic, all_open) =
            (instances[number % 2].clone(), topic.clone(), Arc::clone(&all_open));
        let work = async move |tx: KafkaTemplate| {
            tx.send(topic, Text(number)).await?;
            all_open.wait().await;
            anyhow::ensure!(number != 2, "this one aborts");
            Ok(())
        };
        tasks.spawn(async move { template.transaction(work).await.is_ok() });
    }
    assert_eq!(wait::within("the transactions", tasks.join_all()).await.iter().filter(|ok| **ok).count(), 3);
    let mut values = read_committed(&kafka, &topic).await;
    values.sort();
    assert_eq!(values, ["0", "1", "3"]);
}

#[tokio::test]
async fn one_on_the_outer_template_stands_alone_and_needs_no_free_turn() {
    let (kafka, topic, _) = start(1).await;
    let template = KafkaTemplate::new(&kafka.config().set("max_transactions", 1)).await.unwrap();
    let middle = async |tx: KafkaTemplate| {
        tokio::try_join!(commit(&template, &topic, "inner"), commit(&template, &topic, "inner"))?;
        anyhow::Ok(tx.send(&topic, "middle").await?)
    };
    let outer = async |tx: KafkaTemplate| -> anyhow::Result<()> {
        template.transaction(middle).await?;
        tx.send(&topic, "outer").await?;
        bail!("only the outer one aborts")
    };
    let error = wait::within("the transactions", template.transaction(outer)).await.unwrap_err();
    assert_eq!(error.to_string(), "only the outer one aborts");
    assert_eq!(read_committed(&kafka, &topic).await, ["inner", "inner", "middle"]);
}

#[tokio::test]
async fn a_close_lets_an_open_transaction_end_and_refuses_the_next() {
    let (kafka, topic, template) = start(1).await;
    let work = async |tx: KafkaTemplate| {
        let closing = template.clone();
        let closed = tokio::spawn(async move { closing.close().await });
        tokio::task::yield_now().await;
        assert!(commit(&template, &topic, "too late").await.unwrap_err().to_string().contains("closed"));
        tx.send(&topic, "in time").await?;
        anyhow::Ok(closed)
    };
    template.transaction(work).await.unwrap().await.unwrap().unwrap();
    assert_eq!(read_committed(&kafka, &topic).await, ["in time"]);
}

#[tokio::test]
async fn a_timeout_that_the_cluster_does_not_allow_is_a_refusal() {
    let (kafka, topic, _) = start(1).await;
    let template =
        KafkaTemplate::new(&kafka.config().set("transaction.timeout.ms", 86_400_000)).await.unwrap();
    let error = commit(&template, &topic, "v").await.unwrap_err();
    assert!(
        matches!(&error, Error::Transaction(TransactionError::Refused(why)) if why.contains("timeout")),
        "{error}"
    );
}
