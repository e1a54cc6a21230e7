//! In a transaction, no batch is larger than its topic allows, and batches are not needlessly small.

use std::ops::Range;

use broker_sim::Operation::{DescribeConfigs, Read, Write};
use broker_sim::{Acl, Cluster, Resource};
use kafka_listen::prelude::*;
use kafka_listen::{Error, TransactionError};
use support::wait;

struct Rig {
    cluster: Cluster,
    config: KafkaConfig,
}

impl Rig {
    /// The topic `limited` takes batches of up to `limit` bytes. `input` and `roomy` take Kafka's usual megabyte.
    fn new(limit: usize, may_describe: bool) -> Self {
        let builder = Cluster::builder().topic("input", 1, 1).topic("roomy", 1, 1);
        let cluster = builder.user("shop", "shop-secret").enforce_acls().start().unwrap();
        cluster.create_topic_with("limited", 1, 1, [("max.message.bytes", limit.to_string())]).unwrap();
        let allow = |operation, resource| cluster.add_acl(Acl::allow("shop", operation, resource)).unwrap();
        allow(Read, Resource::Topic("*"));
        allow(Write, Resource::Topic("*"));
        allow(Read, Resource::Group("*"));
        allow(Write, Resource::TransactionalId("*"));
        if may_describe {
            allow(DescribeConfigs, Resource::Topic("*"));
        }
        let config = KafkaConfig::new(cluster.bootstrap_servers())
            .set("security.protocol", "sasl_plaintext")
            .set("sasl.mechanism", "plain")
            .set("sasl.username", "shop")
            .set("sasl.password", "shop-secret");
        Self { cluster, config }
    }

    async fn template(&self) -> KafkaTemplate {
        KafkaTemplate::new(&self.config).await.unwrap()
    }

    async fn holds(&self, topic: &str, numbers: Range<usize>) {
        let stored = || {
            let records = self.cluster.records(topic).unwrap();
            let number = |value: &[u8]| str::from_utf8(value).unwrap().trim().parse::<usize>().unwrap();
            Vec::from_iter(records.iter().map(|record| number(record.value.as_deref().unwrap())))
        };
        wait::equal_async("the committed records", Vec::from_iter(numbers), stored).await;
    }

    fn requests(&self, api: &str) -> u64 {
        self.cluster.requests_received(api).unwrap()
    }
}

fn kilobyte(number: usize) -> String {
    format!("{number:1000}")
}

/// Sends a kilobyte for each number to each topic, in one transaction.
async fn commit(template: &KafkaTemplate, topics: &[&str], numbers: Range<usize>) -> Result<(), Error> {
    let work = async |tx: KafkaTemplate| {
        for number in numbers {
            topics.iter().for_each(|topic| drop(tx.send(topic, kilobyte(number))));
        }
        Ok(())
    };
    wait::within("the transaction", template.transaction(work)).await
}

#[tokio::test]
async fn many_small_records_commit_on_a_topic_with_a_low_limit() {
    for (limit, may_describe) in [(100_000, true), (100_000, false), (20_000, false), (3_000, true)] {
        let rig = Rig::new(limit, may_describe);
        let template = rig.template().await;
        for numbers in [0..1_000, 1_000..2_000, 2_000..3_000] {
            commit(&template, &["roomy", "limited"], numbers).await.unwrap();
        }
        rig.holds("limited", 0..3_000).await;
        rig.holds("roomy", 0..3_000).await;
    }
}

#[tokio::test]
async fn a_listeners_outputs_commit_at_their_first_attempt_on_a_topic_with_a_low_limit() {
    for may_describe in [true, false] {
        let rig = Rig::new(20_000, may_describe);
        commit(&rig.template().await, &["input"], 0..2_000).await.unwrap();
        let listener = Listener::builder("copy").topic("input").group("g").transactional(true);
        let listener = listener.send_to("limited").handler(async |value: String| value);
        let app = KafkaApp::new(rig.config.clone()).listener(listener).start().await.unwrap();
        rig.holds("limited", 0..2_000).await;
        assert_eq!(rig.cluster.uncommitted_records("limited").unwrap().len(), 2_000);
        assert_eq!(support::logs::containing(&["the handler failed", "\"copy\""]), [""; 0]);
        app.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn only_a_record_that_is_itself_too_large_fails_its_transaction() {
    for may_describe in [true, false] {
        let rig = Rig::new(100_000, may_describe);
        let template = rig.template().await;
        let around = async |bytes: usize| {
            let work = async |tx: KafkaTemplate| {
                (0..200).for_each(|number| drop(tx.send("limited", kilobyte(number))));
                drop(tx.send("limited", " ".repeat(bytes) + "200"));
                (201..399).for_each(|number| drop(tx.send("limited", kilobyte(number))));
                Ok::<_, Error>(tx.send("limited", kilobyte(399)).await.is_ok())
            };
            wait::within("the transaction", template.transaction(work)).await
        };
        let error = around(101_000).await.unwrap_err();
        assert!(
            matches!(&error, Error::Transaction(TransactionError::Aborted(why)) if why.contains("101003")),
            "{error}"
        );
        assert!(around(99_500).await.unwrap());
        rig.holds("limited", 0..400).await;
    }
}

#[tokio::test]
async fn an_abort_fails_the_sends_that_wait_and_the_next_transaction_has_none_of_them() {
    let rig = Rig::new(3_000, true);
    let template = KafkaTemplate::new(&rig.config.clone().set("max_transactions", 1)).await.unwrap();
    let mut sends = Vec::new();
    let work = async |tx: KafkaTemplate| -> anyhow::Result<()> {
        sends.extend((1_000..2_000).map(|number| tx.send("limited", kilobyte(number))));
        anyhow::bail!("no")
    };
    template.transaction(work).await.unwrap_err();
    commit(&template, &["limited"], 0..10).await.unwrap();
    rig.holds("limited", 0..10).await;
    let last = wait::within("the last send", sends.pop().unwrap()).await;
    assert!(matches!(last, Err(SendError::Failed { possibly_written: false, .. })), "{last:?}");
}

#[tokio::test]
async fn a_waiting_send_that_the_client_refuses_aborts_the_transaction() {
    let rig = Rig::new(3_000, true);
    let template = rig.template().await;
    let work = async |tx: KafkaTemplate| {
        (1_000..1_100).for_each(|number| drop(tx.send("limited", kilobyte(number))));
        drop(tx.send_record(ProducerRecord::new("limited", kilobyte(0)).partition(7)));
        Ok(())
    };
    let error: Error = wait::within("the transaction", template.transaction(work)).await.unwrap_err();
    assert!(
        matches!(&error, Error::Transaction(TransactionError::Aborted(why)) if why.contains("partition")),
        "{error}"
    );
    commit(&template, &["limited"], 0..10).await.unwrap();
    rig.holds("limited", 0..10).await;
}

#[tokio::test]
async fn a_limit_that_cannot_be_read_and_is_below_javas_batch_size_is_learnt() {
    let rig = Rig::new(5_000, false);
    let (template, mut aborts) = (rig.template().await, 0);
    while commit(&template, &["limited"], 0..100).await.is_err() {
        aborts += 1;
        assert!(aborts <= 2, "the batches halve from 16 KiB");
    }
    rig.holds("limited", 0..100).await;
}

#[tokio::test]
async fn javas_batch_size_in_a_file_does_not_make_batches_small() {
    let rig = Rig::new(100_000, true);
    let template = KafkaTemplate::new(&rig.config.clone().set("batch.size", 16_384)).await.unwrap();
    // Records that wait for a reply form batches, however fast this machine is.
    rig.cluster.latency(0, std::time::Duration::from_millis(20)).unwrap();
    commit(&template, &["roomy"], 0..4_000).await.unwrap();
    // Batches of 16 KiB would take 250 requests.
    assert!(rig.requests("Produce") < 80, "{}", rig.requests("Produce"));
    commit(&template, &["roomy"], 0..1).await.unwrap();
    assert_eq!(rig.requests("DescribeConfigs"), 1);
}
