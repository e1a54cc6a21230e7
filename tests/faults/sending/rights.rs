//! The least that a service must be allowed, and what it is told when it lacks a right.

use broker_sim::Operation::{Create, Read, Write};
use broker_sim::{Acl, Cluster, Resource};
use kafka_listen::prelude::*;
use kafka_listen::{Error, TransactionError};
use support::wait;

fn start() -> (Cluster, KafkaConfig) {
    let cluster =
        Cluster::builder().topic("orders", 1, 1).user("shop", "shop-secret").enforce_acls().start().unwrap();
    let config = KafkaConfig::new(cluster.bootstrap_servers())
        .set("security.protocol", "sasl_plaintext")
        .set("sasl.mechanism", "plain");
    (cluster, config.set("sasl.username", "shop").set("sasl.password", "shop-secret"))
}

#[tokio::test]
async fn a_wrong_password_fails_the_start() {
    let (_cluster, config) = start();
    let error = KafkaTemplate::new(&config.set("sasl.password", "a-wrong-one")).await.unwrap_err();
    assert!(matches!(error, Error::Security { .. }) && !error.to_string().contains("a-wrong-one"), "{error}");
}

#[tokio::test]
async fn a_send_and_a_transaction_name_the_right_that_they_lack() {
    let (cluster, config) = start();
    cluster.add_acl(Acl::allow("shop", Write, Resource::Topic("orders"))).unwrap();
    let template = KafkaTemplate::new(&config.set("transaction_id_prefix", "till")).await.unwrap();
    let error = wait::within("the refusal", template.send("payroll", "v")).await.unwrap_err().to_string();
    assert!(error.contains("`payroll`") && error.contains("authorization"), "{error}");

    let transact = || template.transaction(async |tx| Ok::<_, Error>(tx.send("orders", "v").await?));
    let error = transact().await.unwrap_err();
    assert!(
        matches!(&error, Error::Transaction(TransactionError::Refused(why)) if why.contains("`till-")),
        "{error}"
    );
    cluster.add_acl(Acl::allow("shop", Write, Resource::TransactionalId("till-")).prefixed()).unwrap();
    transact().await.unwrap();
}

#[tokio::test]
async fn a_producer_that_may_write_nothing_says_so_and_works_once_it_may() {
    let (cluster, config) = start();
    let template = KafkaTemplate::new(&config).await.unwrap();
    let error = wait::within("the refusal", template.send("orders", "v")).await.unwrap_err();
    assert!(error.to_string().contains("authorization"), "{error}");
    cluster.add_acl(Acl::allow("shop", Write, Resource::Topic("orders"))).unwrap();
    wait::ok("a send", || template.send("orders", "v").wait());
}

#[tokio::test]
async fn dead_letters_need_only_the_rights_to_create_and_write_their_topic() {
    let (cluster, config) = start();
    let (orders, letters) = (Resource::Topic("orders"), Resource::Topic("orders-dlt"));
    for (operation, resource) in
        [(Read, orders), (Write, orders), (Read, Resource::Group("g")), (Create, letters), (Write, letters)]
    {
        cluster.add_acl(Acl::allow("shop", operation, resource)).unwrap();
    }
    let listener = Listener::builder("failing").topic("orders").group("g").attempts(1);
    let app = KafkaApp::new(config)
        .listener(listener.handler(async |_: Bytes| Err::<(), _>("no")))
        .start()
        .await
        .unwrap();
    app.template().send("orders", "v").await.unwrap();
    wait::until_async("the dead letter", || {
        cluster.records("orders-dlt").is_ok_and(|letters| letters.len() == 1)
    })
    .await;
    app.shutdown().await.unwrap();
}
