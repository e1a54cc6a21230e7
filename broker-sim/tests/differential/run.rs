//! One script playing on one cluster at one version.

use std::fmt::{Debug, Display};
use std::marker::PhantomData;
use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::{ApiKey, CreateTopicsRequest, MetadataRequest};
use kafka_protocol::protocol::Request;
use uuid::Uuid;
use wire::{Client, Connection, text};

use crate::side::{Side, Versions};
use crate::transcript::Transcript;

/// How long a change may take to show. A reply that is still not settled then is compared as it is.
const SETTLING: Duration = Duration::from_secs(40);

pub const TIMEOUT_MS: i32 = 30_000;

/// A request whose reply can be written down.
pub trait Scripted: Request<Response: Debug + Default> {}

impl<R: Request<Response: Debug + Default>> Scripted for R {}

#[derive(Clone)]
pub struct Topic {
    pub name: String,
    pub id: Uuid,
}

pub struct Group {
    pub name: String,
    pub coordinator: i32,
}

/// A request that has been sent, and whose reply the broker may be holding back.
pub struct Pending<R> {
    connection: Connection,
    correlation_id: i32,
    request: PhantomData<R>,
}

pub struct Run<'a> {
    pub side: &'a Side,
    /// The version of the script's own API. Requests of other APIs go at their newest.
    pub version: i16,
    pub served: &'a Versions,
    api: ApiKey,
    sent_own_api: bool,
    user: Option<&'static str>,
    /// Ends every name, since Apache Kafka is shared with other runs. Transcripts leave it out.
    suffix: String,
    aliases: Vec<(String, String)>,
    steps: Vec<(String, String)>,
}

impl<'a> Run<'a> {
    pub fn new(side: &'a Side, api: ApiKey, version: i16, served: &'a Versions) -> Self {
        let suffix = format!("-{:08x}", fastrand::u32(..));
        let mut run = Self {
            side,
            version,
            served,
            api,
            sent_own_api: false,
            user: None,
            suffix,
            aliases: vec![],
            steps: vec![],
        };
        let everyone = MetadataRequest::default().with_topics(Some(vec![]));
        let metadata = run.client().any_broker().call(12, &everyone).expect("Metadata is served");
        for broker in metadata.brokers {
            run.alias(
                format!("port: {},", broker.port),
                &format!("port: <that of broker {}>,", broker.node_id.0),
            );
        }
        for (broker, address) in side.sasl_addresses().into_iter().enumerate() {
            let (_, port) = address.rsplit_once(':').expect("an address has a port");
            run.alias(format!("port: {port},"), &format!("port: <that of broker {broker}> for SASL,"));
        }
        run.alias(metadata.cluster_id.expect("a cluster has an id"), "<cluster id>");
        run
    }

    pub fn finish(mut self) -> Transcript {
        assert!(self.sent_own_api, "the script sends no {:?} request", self.api);
        self.aliases.push((self.suffix, String::new()));
        Transcript::new(self.steps, &self.aliases)
    }

    /// For setting things up; what it does is not compared.
    pub fn client(&self) -> &'a Client {
        &self.side.client
    }

    /// Sends the requests that follow as this user, or with `None` as the anonymous one, who may do anything.
    pub fn log_in(&mut self, user: Option<&'static str>) {
        self.user = user;
    }

    /// Writes down a value to compare.
    pub fn note(&mut self, step: &str, value: &impl Debug) {
        assert!(self.steps.iter().all(|(earlier, _)| earlier != step), "two steps are named {step:?}");
        self.steps.push((step.to_owned(), format!("{value:#?}")));
    }

    /// Makes the transcript say `name` wherever a reply has an id that a cluster picks by itself.
    pub fn alias(&mut self, id: impl Display, name: &str) {
        let id = id.to_string();
        if !id.is_empty() {
            self.aliases.push((id, name.to_owned()));
        }
    }

    pub fn version_of<R: Request>(&self) -> i16 {
        if R::KEY == self.api as i16 { self.version } else { *self.served[&R::KEY].end() }
    }

    pub fn begin<R: Scripted>(&mut self, broker: i32, request: &R) -> Pending<R> {
        self.sent_own_api |= R::KEY == self.api as i16;
        let mut connection = match self.user {
            Some(user) => self.side.log_in(broker, user),
            None => self.client().broker(broker),
        };
        let correlation_id =
            connection.send(self.version_of::<R>(), request).expect("the request fits its version");
        Pending { connection, correlation_id, request: PhantomData }
    }

    /// The reply, or why there is none.
    pub fn receive<R: Scripted>(&self, mut pending: Pending<R>) -> Result<R::Response, String> {
        pending
            .connection
            .receive::<R>(self.version_of::<R>(), pending.correlation_id)
            .map_err(|why| why.to_string())
    }

    /// Writes down the reply to a pending request.
    pub fn end<R: Scripted>(&mut self, step: &str, pending: Pending<R>) -> R::Response {
        let reply = self.receive(pending);
        self.note(step, &reply);
        reply.unwrap_or_default()
    }

    /// Sends a request and writes down its reply.
    pub fn ask<R: Scripted>(&mut self, step: &str, broker: i32, request: &R) -> R::Response {
        let pending = self.begin(broker, request);
        self.end(step, pending)
    }

    /// Sends a request without writing down its reply.
    pub fn call<R: Scripted>(&mut self, broker: i32, request: &R) -> R::Response {
        let pending = self.begin(broker, request);
        self.receive(pending).unwrap_or_else(|why| panic!("{} gave no reply: {why}", self.side.name()))
    }

    /// Repeats a request until its reply shows a change that spreads in the background.
    pub fn call_until<R: Scripted>(
        &mut self,
        broker: i32,
        request: &R,
        settled: impl Fn(&R::Response) -> bool,
    ) -> R::Response {
        let start = Instant::now();
        loop {
            let reply = self.call(broker, request);
            if settled(&reply) || start.elapsed() > SETTLING {
                return reply;
            }
            thread::sleep(Duration::from_millis(20));
        }
    }

    /// [`Run::call_until`], writing down the last reply.
    pub fn ask_until<R: Scripted>(
        &mut self,
        step: &str,
        broker: i32,
        request: &R,
        settled: impl Fn(&R::Response) -> bool,
    ) -> R::Response {
        let reply = self.call_until(broker, request, settled);
        self.note(step, &reply);
        reply
    }

    pub fn name(&self, stem: &str) -> String {
        format!("{stem}{}", self.suffix)
    }

    pub fn owns(&self, name: &str) -> bool {
        name.ends_with(&self.suffix)
    }

    /// Creates a topic with these replicas for each partition, so that broker ids can be compared too.
    pub fn topic(&mut self, stem: &str, replicas: &[&[i32]], configs: &[(&str, &str)]) -> Topic {
        let name = self.name(stem);
        // Records carry fixed times, long past.
        let configs = [configs, &[("retention.ms", "-1")]].concat();
        let topic = placed(&name, replicas).with_configs(topic_configs(&configs));
        let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
        let created =
            self.client().any_broker().call(7, &request).expect("CreateTopics is served").topics.remove(0);
        assert_eq!(created.error_code, 0, "{} refused {name}: {:?}", self.side.name(), created.error_message);
        self.await_topic(&name, replicas.len() as i32)
    }

    /// Waits until every broker knows a topic, and its leaders serve it.
    pub fn await_topic(&mut self, name: &str, partitions: i32) -> Topic {
        self.client().await_partitions(name, partitions);
        (0..partitions).for_each(|partition| _ = self.client().end_offset(name, partition));
        let id = self.client().describe_topic(name).expect("it was just listed").topic_id;
        self.alias(id, &format!("<id of {name}>"));
        Topic { name: name.to_owned(), id }
    }

    /// A name and an id that no topic has.
    pub fn missing_topic(&self) -> Topic {
        Topic { name: self.name("missing"), id: Uuid::from_u128(0xdead) }
    }

    /// A group that does not exist yet, and whose coordinator is ready.
    pub fn group(&mut self, stem: &str) -> Group {
        self.group_named(self.name(stem))
    }

    pub fn group_named(&mut self, name: String) -> Group {
        let probe = kafka_protocol::messages::FindCoordinatorRequest::default().with_key(text(&name));
        // Answers only once the coordinator has loaded its groups.
        self.client().describe_group(&name);
        let found = wire::wait::ok("the coordinator", || {
            let found = self.client().any_broker().call(3, &probe).expect("FindCoordinator is served");
            if found.error_code == 0 { Ok(found) } else { Err(found.error_code) }
        });
        Group { name, coordinator: found.node_id.0 }
    }
}

impl Group {
    /// A broker that is not the coordinator.
    pub fn stranger(&self) -> i32 {
        (self.coordinator + 1) % 3
    }
}

pub fn ids<T: From<i32>>(brokers: &[i32]) -> Vec<T> {
    brokers.iter().map(|&broker| broker.into()).collect()
}

/// A new topic with these replicas for each partition.
pub fn placed(name: &str, replicas: &[&[i32]]) -> CreatableTopic {
    let assignments = replicas.iter().zip(0..).map(|(brokers, partition)| {
        CreatableReplicaAssignment::default().with_partition_index(partition).with_broker_ids(ids(brokers))
    });
    CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(-1)
        .with_replication_factor(-1)
        .with_assignments(assignments.collect())
}

pub fn topic_configs(configs: &[(&str, &str)]) -> Vec<CreatableTopicConfig> {
    let config = |(key, value): &(&str, &str)| {
        CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
    };
    configs.iter().map(config).collect()
}
