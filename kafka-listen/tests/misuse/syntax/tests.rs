#[kafka_listen::test(broker = 3)]
async fn misspelt_option(kafka: TestKafka) {}

#[kafka_listen::test(ports = 3)]
async fn unknown_option(kafka: TestKafka) {}

#[kafka_listen::test(brokers = 0)]
async fn no_brokers(kafka: TestKafka) {}

#[kafka_listen::test(brokers)]
async fn no_value(kafka: TestKafka) {}

#[kafka_listen::test(brokers = 1, brokers = 3)]
async fn given_twice(kafka: TestKafka) {}

#[kafka_listen::test(topics = "orders")]
async fn topics_without_brackets(kafka: TestKafka) {}

#[kafka_listen::test(topics = ["two words"])]
async fn illegal_topic(kafka: TestKafka) {}

#[kafka_listen::test(topics = [("orders", 6, 3)])]
async fn topic_with_three_parts(kafka: TestKafka) {}

#[kafka_listen::test(broker_config = ["min.insync.replicas=2"])]
async fn setting_as_in_spring(kafka: TestKafka) {}

#[kafka_listen::test(timeout = 10)]
async fn timeout_without_a_unit(kafka: TestKafka) {}

#[kafka_listen::test(flavor = "multi_thread")]
async fn flavor_as_in_tokio(kafka: TestKafka) {}

#[kafka_listen::test(faults = true)]
async fn faults_with_a_value(kafka: TestKafka) {}

#[kafka_listen::test(faults(seed = "7"))]
async fn seed_in_quotes(kafka: TestKafka) {}

#[kafka_listen::test]
fn not_async(kafka: TestKafka) {}

#[kafka_listen::test]
async fn no_argument() {}

#[kafka_listen::test]
async fn two_arguments(kafka: TestKafka, other: TestKafka) {}

#[kafka_listen::test]
async fn generic<T>(kafka: TestKafka) {}

#[kafka_listen::test]
#[tokio::test]
async fn two_test_attributes(kafka: TestKafka) {}

#[kafka_listen::test]
struct NotAFunction;

// What `kafka_listen::test` stands for when the feature is off.
#[kafka_listen_macros::test_without_the_kit]
async fn without_the_feature(kafka: TestKafka) {}

fn main() {}
