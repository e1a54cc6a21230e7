//! A Spring Kafka application and a kafka-listen one, each reading what the other writes. One JVM serves all of it.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::Arc;

use kafka_listen::prelude::*;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use support::{Kafka, Process, Record, unique, wait};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/spring/kitchen");

/// Not a power of two, so that every bit of a key's hash counts.
const EVENT_PARTITIONS: i32 = 7;
const SHARED_PARTITIONS: i32 = 4;

#[derive(Debug, Serialize, Deserialize)]
enum Event {
    #[serde(rename = "order")]
    Order { dish: String, portions: u32 },
    #[serde(rename = "kitchen.Events$Cancel")]
    Cancel { reason: String },
}

/// What our listeners received, in the form of the lines that the Spring application prints.
type Lines = Arc<Mutex<Vec<String>>>;

#[kafka_listener(topic = "${prefix}-to-rust", group = "${prefix}-rust-events")]
async fn on_event(Typed(event): Typed<Event>, State(lines): State<Lines>) {
    lines.lock().push(format!("event {event:?}"));
}

#[kafka_listener(topic = "${prefix}-rust-fails", group = "${prefix}-rust", attempts = 1)]
async fn fail(dish: String) -> Result<(), String> {
    Err(format!("out of {dish}"))
}

#[kafka_listener(topic = "${prefix}-spring-fails-dlt", group = "${prefix}-rust-dlt")]
async fn on_dead_letter(
    value: String,
    #[header("kafka_dlt-original-topic")] topic: String,
    #[header("kafka_dlt-original-partition")] BigEndian(partition): BigEndian<i32>,
    #[header("kafka_dlt-original-offset")] BigEndian(offset): BigEndian<i64>,
    #[header("kafka_dlt-original-consumer-group")] group: String,
    #[header("kafka_dlt-exception-message")] message: String,
    State(lines): State<Lines>,
) {
    let cause = message.rsplit("; ").next().unwrap();
    lines.lock().push(format!("dead {value} from {topic}-{partition}@{offset} in {group}: {cause}"));
}

#[kafka_listener(topic = "${prefix}-ask-rust", group = "${prefix}-rust-answers", send_to)]
async fn answer(question: String) -> String {
    format!("{question} from Rust")
}

#[kafka_listener(topic = "${prefix}-shared", group = "${prefix}-shared")]
async fn share(value: String, State(lines): State<Lines>) {
    lines.lock().push(format!("shared {value}"));
}

struct Services {
    spring: Process,
    app: RunningApp,
    lines: Lines,
    prefix: String,
    kafka: Kafka,
}

#[tokio::test(flavor = "multi_thread")]
async fn spring_and_kafka_listen_work_together() {
    let mut services = Services::start().await;
    services.keys_and_type_headers().await;
    services.dead_letters().await;
    services.requests().await;
    services.one_group().await;
    services.app.shutdown().await.unwrap();
    services.spring.succeed();
}

fn starting_with(lines: &[String], word: &str) -> Vec<String> {
    let mut found: Vec<_> =
        lines.iter().filter_map(|line| Some(line.strip_prefix(word)?.trim().to_owned())).collect();
    found.sort();
    found
}

impl Services {
    async fn start() -> Self {
        // Not under a deadline: the first build downloads Spring.
        assert!(Command::new(SCRIPT).arg("build").status().unwrap().success(), "the application builds");
        let (kafka, prefix, lines) = (Kafka::start(), unique("kitchen"), Lines::default());
        let failing =
            ["rust-fails", "rust-fails-dlt", "spring-fails", "spring-fails-dlt"].map(|topic| (topic, 2));
        let asking = ["ask-rust", "ask-spring", "rust-replies", "spring-replies"].map(|topic| (topic, 3));
        let others =
            [("to-rust", EVENT_PARTITIONS), ("to-spring", EVENT_PARTITIONS), ("shared", SHARED_PARTITIONS)];
        for (topic, partitions) in [&failing[..], &asking, &others].concat() {
            kafka.create_topic(&format!("{prefix}-{topic}"), partitions, -1, &[]);
        }
        let spring = Process::spawn(Command::new(SCRIPT).args([kafka.bootstrap_servers(), &prefix]));
        let app = KafkaApp::new(kafka.config().set("values.prefix", &prefix))
            .state(lines.clone())
            .listeners(listeners![on_event, fail, on_dead_letter, answer, share]);
        Self { spring, app: app.start().await.unwrap(), lines, prefix, kafka }
    }

    fn name(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.prefix)
    }

    fn spring_saw(&self, word: &str) -> Vec<String> {
        starting_with(&self.spring.stdout(), word)
    }

    fn we_saw(&self, word: &str) -> Vec<String> {
        starting_with(&self.lines.lock(), word)
    }

    async fn keys_and_type_headers(&mut self) {
        let (template, to_spring) = (self.app.template(), self.name("to-spring"));
        let keys: Vec<String> =
            (0..40).map(|number| format!("{}{number}", "tåble".repeat(number % 5))).collect();
        for key in &keys {
            self.spring.type_line(&format!("order {key} soup"));
            let order = Event::Order { dish: "soup".to_owned(), portions: 2 };
            template.send_keyed(&to_spring, key, Typed(order)).await.unwrap();
        }
        self.spring.type_line("cancel k late");
        template
            .send_keyed(&to_spring, "k", Typed(Event::Cancel { reason: "late".to_owned() }))
            .await
            .unwrap();

        let expected = |cancel, order| [vec![cancel], vec![order; keys.len()]].concat();
        let in_java = expected("Cancel[reason=late]", "Order[dish=soup, portions=2]");
        wait::equal_async("Spring's events", in_java, || self.spring_saw("event")).await;
        let in_rust = expected(r#"Cancel { reason: "late" }"#, r#"Order { dish: "soup", portions: 2 }"#);
        wait::equal_async("our events", in_rust, || self.we_saw("event")).await;

        let placed = |topic: &str| -> BTreeSet<_> {
            let records = self.kafka.read(topic).into_iter();
            records.map(|record| (record.partition, record.key, record.value, record.headers)).collect()
        };
        assert_eq!(
            placed(&to_spring),
            placed(&self.name("to-rust")),
            "the same bytes, in the same partitions"
        );
    }

    async fn dead_letters(&self) {
        let expected = |side: &str| {
            let (topic, group) = (self.name(&format!("{side}-fails")), self.name(side));
            self.kafka.write(&topic, 1, ["eel", "ham"]);
            [("eel", 0), ("ham", 1)]
                .map(|(dish, offset)| format!("{dish} from {topic}-1@{offset} in {group}: out of {dish}"))
        };
        wait::equal_async("our dead letters in Spring", expected("rust"), || self.spring_saw("dead")).await;
        wait::equal_async("Spring's dead letters here", expected("spring"), || self.we_saw("dead")).await;

        let first = |topic| self.kafka.read(&self.name(topic)).remove(0);
        let (ours, springs) = (first("rust-fails-dlt"), first("spring-fails-dlt"));
        let names =
            |letter: &Record| letter.headers.iter().map(|(name, _)| name.clone()).collect::<BTreeSet<_>>();
        let missing: Vec<_> = names(&springs).difference(&names(&ours)).cloned().collect();
        assert!(missing.is_empty(), "our dead letters lack {missing:?}");
        let timestamp_type = "kafka_dlt-original-timestamp-type";
        assert_eq!(
            (ours.partition, ours.header(timestamp_type)),
            (springs.partition, springs.header(timestamp_type))
        );
    }

    async fn requests(&mut self) {
        let requester = Requester::new(&self.kafka.config(), self.name("rust-replies")).await.unwrap();
        let requester = requester.with_timeout(wait::DEADLINE);
        for dish in ["pie", "tea"] {
            self.spring.type_line(&format!("ask {dish}"));
            let reply: String = requester.request(self.name("ask-spring"), dish).await.unwrap();
            assert_eq!(reply, format!("{dish} from Spring"));
        }
        wait::equal_async("Spring's answers", ["pie from Rust", "tea from Rust"], || {
            self.spring_saw("answer")
        })
        .await;
    }

    /// The two share the partitions. Then each in turn leaves, and the other goes on from its commits.
    async fn one_group(&mut self) {
        let handle = self.app.handle();
        self.shared_round(0, 2).await;
        self.spring.type_line("stop shared");
        self.shared_round(1, 4).await;
        self.spring.type_line("start shared");
        self.shared_round(2, 2).await;
        handle.stop("share").await.unwrap();
        self.shared_round(3, 0).await;
    }

    /// Writes a record to each partition once we hold `our_share`. No record so far may have been seen twice.
    async fn shared_round(&self, round: i32, our_share: usize) {
        let held = || self.app.handle().health().listener("share").unwrap().partitions.len();
        wait::equal_async("our share", our_share, held).await;
        let (name, ours_before) = (self.name("shared"), self.we_saw("shared").len());
        for partition in 0..SHARED_PARTITIONS {
            self.kafka.write(&name, partition, [format!("{round}-{partition}")]);
        }
        let written =
            (0..=round).flat_map(|round| (0..SHARED_PARTITIONS).map(move |it| format!("{round}-{it}")));
        let seen = || starting_with(&[self.spring.stdout(), self.lines.lock().clone()].concat(), "shared");
        wait::equal_async("the records of the group", written.collect::<Vec<_>>(), seen).await;
        assert_eq!(self.we_saw("shared").len() - ours_before, our_share);
        wait::equal_async("the group's lag", 0, || self.kafka.lag(&name, &name)).await;
    }
}
