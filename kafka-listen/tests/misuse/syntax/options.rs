use kafka_listen::prelude::*;

#[kafka_listener]
async fn case1() {}

#[kafka_listener("orders")]
async fn case2() {}

#[kafka_listener(topic = "a", pattern = "b")]
async fn case3() {}

#[kafka_listener(topic = "a", group = "g", group = "h")]
async fn case4() {}

#[kafka_listener(topic = "a", concurency = 2)]
async fn case5() {}

#[kafka_listener(topic = "a", groupId = "g")]
async fn case6() {}

#[kafka_listener(topic = "a", zzz = 1)]
async fn case7() {}

#[kafka_listener(topic)]
async fn case8() {}

#[kafka_listener(topic = ["a", "b"])]
async fn case9() {}

#[kafka_listener(topic = 7)]
async fn case10() {}

#[kafka_listener(topic = "")]
async fn case11() {}

#[kafka_listener(topic = "a,b")]
async fn case12() {}

#[kafka_listener(topic = "orders.*")]
async fn case13() {}

#[kafka_listener(topic = "${TOPIC")]
async fn case14() {}

#[kafka_listener(topics = "a")]
async fn case15() {}

#[kafka_listener(topics = [])]
async fn case16() {}

#[kafka_listener(topics = ["a", "a"])]
async fn case17() {}

#[kafka_listener(pattern = "orders-(")]
async fn case18() {}

#[kafka_listener(topic = "a", id = "${ID}")]
async fn case19() {}

#[kafka_listener(topic = "a", auto_start = "false")]
async fn case20() {}

#[kafka_listener(topic = "a", partitions = [0, -1])]
async fn case21() {}

#[kafka_listener(topic = "a", from = beginning)]
async fn case22() {}

#[kafka_listener(topic = "a", ordering = "key")]
async fn case23() {}

#[kafka_listener(topic = "a", on_failure = DeadLetter)]
async fn case24() {}

#[kafka_listener(topic = "a", concurrency = 0)]
async fn case25() {}

#[kafka_listener(topic = "a", attempts = "3")]
async fn case26() {}

#[kafka_listener(topic = "a", backoff = 200)]
async fn case27() {}

#[kafka_listener(topic = "a", timeout = "soon")]
async fn case28() {}

#[kafka_listener(topic = "a", retry_topics = ["10s", "0s"])]
async fn case29() {}

#[kafka_listener(topic = "a", batch = 100)]
async fn case30() {}

#[kafka_listener(topic = "a", batch(size = 100))]
async fn case31() {}

#[kafka_listener(topic = "a", transactional, ordering = key)]
async fn case32() {}

#[kafka_listener(topic = "a", send_to("b"))]
async fn case33() {}

fn main() {
    // A listener with a mistake can still be named, and gives no second error.
    let _ = listeners![case1];
}
