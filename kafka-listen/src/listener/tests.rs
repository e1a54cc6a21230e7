use std::sync::Arc;
use std::time::Duration;

use crate::codec::{StateType, States};
use crate::config::{ListenerSettings, Subscription};
use crate::prelude::*;

fn resolve(listener: &Listener) -> Result<ListenerSettings, crate::Error> {
    listener.resolve(&KafkaConfig::new("127.0.0.1:9092").set("group.id", "fallback"), &States::default())
}

fn refusal(listener: &Listener) -> String {
    resolve(listener).expect_err("the listener is refused").to_string()
}

fn builder() -> crate::ListenerBuilder {
    Listener::builder("built").topic("a")
}

#[test]
fn the_attribute_and_the_builder_say_the_same() {
    #[kafka_listener(
        topics = ["a", "b"], group = "g", id = "all", auto_start = false, partitions = [0, 2], from = latest,
        ordering = key, concurrency = 3, consumers = 2, timeout = "1m 30s", attempts = 4, backoff = "5ms",
        max_backoff = "6s", retry_topics = ["7s", "8m"], on_failure = retry_forever, dead_letter = "dead",
        batch(max = 9, wait = "10ms"),
    )]
    async fn annotated(_: Batch) {}

    let built = Listener::builder("all")
        .topic("a")
        .topic("b")
        .group("g")
        .auto_start(false)
        .partitions([0, 2])
        .from(StartFrom::Latest)
        .ordering(Ordering::Key)
        .concurrency(3)
        .consumers(2)
        .timeout(Duration::from_secs(90))
        .attempts(4)
        .backoff(Duration::from_millis(5))
        .max_backoff(Duration::from_secs(6))
        .retry_topics([7, 480].map(Duration::from_secs))
        .on_failure(OnFailure::RetryForever)
        .dead_letter("dead")
        .batch_max(9)
        .batch_wait(Duration::from_millis(10))
        .handler(annotated);
    assert_eq!(format!("{:?}", listener!(annotated)), format!("{built:?}"));
    let settings = resolve(&built).unwrap();
    assert_eq!(
        (settings.batch_max, settings.attempts, settings.timeout),
        (9, 4, Some(Duration::from_secs(90)))
    );
}

#[test]
fn consts_stand_for_names_numbers_lists_and_durations() {
    const TOPICS: &[&str] = &["b", "${NOT_SET_ANYWHERE:a}"];
    const PARTITIONS: [i32; 2] = [1, 3];
    const GROUP: &str = "g";
    const ATTEMPTS: u32 = 2;
    const WAIT: Duration = Duration::from_secs(3);

    #[kafka_listener(
        topics = TOPICS, partitions = PARTITIONS, group = GROUP, attempts = ATTEMPTS, backoff = WAIT,
        retry_topics = [WAIT, "1m"]
    )]
    fn r#match() {}

    assert_eq!(listener!(r#match).id(), "match");
    let settings = resolve(&listener!(r#match)).unwrap();
    assert!(matches!(&settings.subscription, Subscription::Topics(topics) if topics == &["a", "b"]));
    assert_eq!((settings.partitions, settings.group.as_str()), (Some(vec![1, 3]), GROUP));
    assert_eq!((settings.attempts, settings.backoff, settings.retry_topics[0]), (ATTEMPTS, WAIT, WAIT));
}

#[test]
fn a_handler_is_found_by_path_by_import_and_on_a_generic_type() {
    mod billing {
        #[crate::kafka_listener(topic = "a")]
        pub(super) async fn call(_argument0: String) {}
    }
    use billing::call as renamed;

    struct Store<T>(T);

    impl<T: Decode + Sync> Store<T> {
        #[kafka_listener(topic = "a")]
        async fn put(&self, _: T) {}
    }

    macro_rules! declare {
        ($name:ident, $topic:expr, $ordering:ident) => {
            #[kafka_listener(topic = $topic, ordering = $ordering)]
            async fn $name(_: String) {}
        };
    }
    declare!(declared, "a", key);

    let found = listeners![billing::call, renamed, Store::<String>::put, <Store<Bytes>>::put, declared,];
    assert_eq!(
        found.iter().map(Listener::id).collect::<Vec<_>>(),
        ["call", "call", "put", "put", "declared"]
    );
    assert!(listeners![].is_empty());
}

#[test]
fn missing_state_is_named_whoever_needs_it() {
    struct Registry;
    struct Avro;

    impl Decode for Avro {
        async fn decode(_: &[u8], context: &DecodeContext<'_>) -> Result<Self, DecodeError> {
            context.state::<Registry>().map(|_| Self)
        }

        fn required_states() -> Vec<StateType> {
            vec![StateType::of::<Registry>()]
        }
    }

    impl Registry {
        #[kafka_listener(topic = "a")]
        fn method(&self) {}
    }

    #[kafka_listener(topic = "a")]
    fn in_a_header(#[header("h")] _: Option<Avro>) {}

    for listener in [
        builder().handler(|_: State<Arc<Registry>>| async {}),
        builder().handler(|_: ConsumerRecord<Option<Avro>>| async {}),
        builder().handler(|_: Batch<Result<Avro, DecodeError>>| async {}),
        builder().handler(|_: Option<Key<Avro>>| async {}),
        listener!(Registry::method),
        listener!(in_a_header),
    ] {
        let refusal = refusal(&listener);
        assert!(refusal.contains("Registry") && refusal.contains(listener.id()), "{refusal}");
    }
}

#[test]
fn what_the_attribute_refuses_to_compile_the_builder_refuses_at_start() {
    let mistakes = [
        (builder().timeout(Duration::from_secs(1)).blocking_handler(|| ()), "plain `fn`"),
        (builder().batch_max(5).handler(|_: String| async {}), "takes no `Batch`"),
        (builder().handler(|_: Batch, _: String| async {}), "either a `Batch`"),
        (builder().transactional(true).handler(|_: Acknowledgment| async {}), "`Acknowledgment`"),
        (builder().transactional(true).ordering(Ordering::Key).handler(|| async {}), "`transactional`"),
        (builder().replies().handler(|_: Batch| async { "answer" }), "cannot be answered"),
        (builder().send_to("no spaces").handler(|| async { "output" }), "no spaces"),
        (builder().attempts(0).handler(|| async {}), "`attempts`"),
        (builder().pattern("(").handler(|| async {}), "`pattern`"),
        (builder().property("no.such.property", 1).handler(|| async {}), "no.such.property"),
        (Listener::builder("built").handler(|| async {}), "no topic"),
    ];
    for (listener, cause) in mistakes {
        let refusal = refusal(&listener);
        assert!(refusal.contains(cause) && refusal.contains("built"), "{refusal}");
    }
}

#[test]
fn send_to_and_transactional_reach_the_settings_and_configuration_overrides_them() {
    #[kafka_listener(topic = "a", transactional, send_to = "${NOT_SET_ANYWHERE:b}", ordering = partition)]
    async fn forward(value: String) -> String {
        value
    }

    let settings = resolve(&listener!(forward)).unwrap();
    assert_eq!((settings.transactional, settings.send_to.as_deref()), (true, Some("b")));

    let config = |id| {
        KafkaConfig::new("127.0.0.1:9092").set("group.id", "g").set(format!("listeners.{id}.send_to"), "c")
    };
    let settings = listener!(forward).resolve(&config("forward"), &States::default()).unwrap();
    assert_eq!(settings.send_to.as_deref(), Some("c"));
    let refusal = builder().handler(|| async {}).resolve(&config("built"), &States::default()).unwrap_err();
    assert!(refusal.to_string().contains("returns nothing to send"), "{refusal}");
}
