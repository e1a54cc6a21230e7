//! The macros of kafka-listen. Use them through that crate, which exports them.

mod attribute;
mod expand;
mod listener_options;
mod registry;
mod signature;
mod test;
mod values;
mod written;

use proc_macro::TokenStream;
use syn::punctuated::Punctuated;
use syn::{Token, parse_macro_input};

/// Makes a function or a method the handler of a listener. Register it with [`listeners!`].
///
/// The function is left as it is, so a unit test can call it. An `async fn` runs on the app's tokio runtime,
/// and a plain `fn` on the framework's own threads. A method takes `&self` or `self: Arc<Self>`, and the app
/// must have an `Arc<Self>` as state.
///
/// Each argument is a `FromCall` type, or has `#[header("name")]` and is a `Decode` type.
/// The function returns `()` or `Result<(), E>`; with `send_to`, a `Publish` type.
///
/// The options are the methods of [`ListenerBuilder`](struct.ListenerBuilder.html), which gives their defaults. They are
/// written as in `attempts = 3`, `timeout = "30s"`, `ordering = key` and `retry_topics = ["10s", "5m"]`. These differ:
///
/// | Option | Meaning |
/// |---|---|
/// | `topic = "a"`, `topics = ["a", "b"]` or `pattern = "a.*"` | What to read. Exactly one is required |
/// | `id = "name"` | Names the listener in configuration, logs and health. By default, the function's name |
/// | `batch(max = 100, wait = "50ms")` | `batch_max` and `batch_wait` |
/// | Bare `send_to` | `replies`: publishes what the handler returns to the topic that each request names |
/// | Bare `transactional` | `transactional = true` |
///
/// A const may stand for any name, number, list or duration (a `Duration`). Topics, the pattern, the group, `dead_letter`
/// and `send_to` may hold `${NAME}` or `${NAME:default}`, which are read from the configuration at start.
#[proc_macro_attribute]
pub fn kafka_listener(options: TokenStream, item: TokenStream) -> TokenStream {
    expand::kafka_listener(options.into(), item.into()).into()
}

/// The listeners of functions and methods that have [`#[kafka_listener]`](macro@kafka_listener), as a `Vec<Listener>`:
/// `listeners![on_order, billing::on_invoice, Kitchen::on_ticket]`.
#[proc_macro]
pub fn listeners(paths: TokenStream) -> TokenStream {
    let paths =
        parse_macro_input!(paths with Punctuated::<registry::Registered, Token![,]>::parse_terminated);
    let listeners = paths.into_iter().map(registry::Registered::listener);
    quote::quote!(::std::vec::Vec::<::kafka_listen::Listener>::from([#(#listeners),*])).into()
}

/// The `Listener` of one function or method that has [`#[kafka_listener]`](macro@kafka_listener),
/// to which a filter, interceptors, a recoverer or hooks can be added: `listener!(on_order).filter(…)`.
#[proc_macro]
pub fn listener(path: TokenStream) -> TokenStream {
    parse_macro_input!(path as registry::Registered).listener().into()
}

/// Calls the `macro_rules!` macro of this name with the table of listener options. Only kafka-listen itself uses it.
#[doc(hidden)]
#[proc_macro]
pub fn with_listener_options(name: TokenStream) -> TokenStream {
    let (name, rows) = (parse_macro_input!(name as syn::Ident), listener_options::rows());
    quote::quote!(#name! { #rows }).into()
}

/// Makes a test of an `async fn` that takes a `TestKafka`: a cluster of its own, on a runtime of its own.
///
/// The test returns `()` or a `Result`. At its end, whatever still runs is stopped and freed.
///
/// | Option | Default | Meaning |
/// |---|---|---|
/// | `brokers = 3` | 1; 3 under `faults` | How many brokers |
/// | `topics = ["a", ("b", 6)]` | made at the first send | Topics to create, each with its partitions if given |
/// | `partitions = 3` | 1 | The partitions of every other topic |
/// | `broker_config = [("min.insync.replicas", 2)]` | | Kafka's broker settings |
/// | `max_retry_delay = "1ms"` | none | Caps back-offs, nacks and the delays of retry topics |
/// | `timeout = "10s"` | `"30s"` | How long each wait lasts before it gives up |
/// | `worker_threads = 2` | a current-thread runtime | A multi-thread runtime |
/// | `faults`, or `faults(runs = 20, seed = 7)` | off; 8 runs from a random seed | Reruns the test under seeded faults |
///
/// Each is a call of `TestKafkaBuilder`, and a const may stand for any name, number or duration.
#[proc_macro_attribute]
pub fn test(options: TokenStream, item: TokenStream) -> TokenStream {
    test::test(options.into(), item.into()).into()
}

/// Gives a test a cluster of its own. It needs kafka-listen's feature `testing`, which is off.
#[proc_macro_attribute]
pub fn test_without_the_kit(_: TokenStream, _: TokenStream) -> TokenStream {
    let help = "`#[kafka_listen::test]` needs the feature `testing`; run `cargo add kafka-listen --dev --features testing`";
    quote::quote!(::core::compile_error!(#help);).into()
}
