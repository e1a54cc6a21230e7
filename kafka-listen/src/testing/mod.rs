//! The test kit: a cluster for each test, and waits in place of sleeps.
//!
//! ```test_harness
//! use kafka_listen::prelude::*;
//!
//! #[kafka_listener(topic = "orders", group = "kitchen", send_to = "served")]
//! async fn on_order(dish: String) -> String {
//!     dish.to_uppercase()
//! }
//!
//! #[kafka_listen::test(brokers = 3)]
//! async fn an_order_is_served(kafka: TestKafka) -> anyhow::Result<()> {
//!     let app = KafkaApp::new(kafka.config()).listeners(listeners![on_order]).start().await?;
//!     app.template().send("orders", "soup").await?;
//!     kafka.settled().await?;
//!     assert_eq!(kafka.values::<String>("served").await?, ["SOUP"]);
//!     Ok(())
//! }
//! ```

mod builder;
mod error;
mod faults;
mod kafka;
mod logs;
mod obstacles;
mod open_files;
mod overview;
mod records;
mod wait;

pub use broker_sim;

pub use self::builder::TestKafkaBuilder;
pub use self::error::WaitError;
pub use self::faults::{FaultError, FaultRun, Outcome};
pub use self::kafka::TestKafka;
