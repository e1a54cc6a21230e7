//! Starting and stopping an app.

mod handle;
#[cfg(feature = "testing")]
mod observer;
mod running;
mod signal;

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

pub use self::handle::AppHandle;
use self::handle::{AppShared, JOIN_WAIT};
pub use self::running::RunningApp;
#[cfg(feature = "cli")]
pub(crate) use self::signal::termination;
use crate::admin::Admin;
use crate::codec::States;
use crate::config::{KafkaConfig, ListenerSettings, NewTopic};
use crate::consumer::Container;
use crate::dispatch::context::Services;
use crate::error::Error;
use crate::handler::HandlerInterceptor;
use crate::listener::Listener;
use crate::producer::KafkaTemplate;

/// A service's listeners and the state that they share, before they start.
///
/// ```no_run
/// use kafka_listen::prelude::*;
///
/// #[kafka_listener(topic = "greetings", group = "greeter")]
/// async fn on_greeting(text: String) {
///     println!("{text}");
/// }
///
/// #[tokio::main]
/// async fn main() -> Result<(), kafka_listen::Error> {
///     let app = KafkaApp::new(KafkaConfig::load()?).listeners(listeners![on_greeting]).start().await?;
///     app.run_until_signal().await
/// }
/// ```
#[must_use = "an app does nothing until `start` is awaited"]
pub struct KafkaApp {
    config: KafkaConfig,
    template: Option<KafkaTemplate>,
    states: States,
    state_given_twice: Option<&'static str>,
    listeners: Vec<Listener>,
    topics: Vec<NewTopic>,
    interceptors: Vec<Arc<dyn HandlerInterceptor>>,
}

impl KafkaApp {
    /// An app with no listeners yet.
    pub fn new(config: KafkaConfig) -> Self {
        Self {
            config,
            template: None,
            states: States::default(),
            state_given_twice: None,
            listeners: Vec::new(),
            topics: Vec::new(),
            interceptors: Vec::new(),
        }
    }

    /// Gives handlers a value to take as `State<T>`. Each type can be given once.
    pub fn state<T: Clone + Send + Sync + 'static>(mut self, state: T) -> Self {
        if !self.states.set(state) {
            self.state_given_twice = Some(std::any::type_name::<T>());
        }
        self
    }

    /// Adds listeners, usually from [`listeners!`](crate::listeners).
    pub fn listeners(mut self, listeners: impl IntoIterator<Item = Listener>) -> Self {
        self.listeners.extend(listeners);
        self
    }

    /// Adds one listener.
    pub fn listener(self, listener: Listener) -> Self {
        self.listeners([listener])
    }

    /// Has `start` create this topic, unless it exists.
    pub fn topic(mut self, topic: NewTopic) -> Self {
        self.topics.push(topic);
        self
    }

    /// Runs `interceptor` around every handler of the app, outside the listeners' own. The first added is outermost.
    pub fn interceptor(mut self, interceptor: impl HandlerInterceptor) -> Self {
        self.interceptors.push(Arc::new(interceptor));
        self
    }

    /// Sends through a template that the service already has, and closes it when the app has stopped.
    ///
    /// From the start on, the encoders of that template and of all its clones can read the app's state.
    pub fn with_template(mut self, template: KafkaTemplate) -> Self {
        self.template = Some(template);
        self
    }

    /// Connects, creates the declared topics, and starts the listeners.
    ///
    /// It returns once each listener whose topics exist has joined its group. A join that takes more than 10 s
    /// goes on in the background. Handlers run on the tokio runtime that this is awaited on.
    ///
    /// # Errors
    /// If a listener's settings or state are wrong, the cluster does not answer within 10 s, or it refuses a listener.
    #[cfg_attr(not(feature = "testing"), expect(unused_mut))]
    pub async fn start(mut self) -> Result<RunningApp, Error> {
        let settings = self.check()?;
        #[cfg(feature = "testing")]
        let observer = self.config.observer();
        #[cfg(feature = "testing")]
        let _starting = observer.as_ref().map(|observer| {
            let make = observer.apps.make_interceptor.get();
            self.interceptors.splice(..0, make.map(|make| make(&self.listeners, &settings)));
            observer.apps.starting.guard()
        });
        let template = async {
            match self.template {
                Some(template) => Ok(template),
                // Most tests send at once, and here the producer can connect while the admin client does.
                None if self.config.has_test_defaults() => KafkaTemplate::new(&self.config).await,
                None => KafkaTemplate::on_demand(&self.config).await,
            }
        };
        let (template, admin) = tokio::try_join!(template, Admin::connect(&self.config))?;
        let template = template.with_states(&self.states);
        let declared: Vec<NewTopic> = self.config.declared_topics().into_iter().chain(self.topics).collect();
        admin.create(&declared).await?;

        let stopping = watch::Sender::new(false);
        let (failures, failed) = mpsc::unbounded_channel();
        let services = Services {
            config: Arc::new(self.config),
            states: self.states,
            template,
            admin,
            interceptors: self.interceptors,
            stopping: stopping.subscribe(),
            failures,
        };
        let listeners = self.listeners.into_iter().zip(settings);
        let containers =
            listeners.map(|(listener, settings)| Container::new(listener, settings, &services)).collect();
        let drain_timeout = services.config.drain_timeout();
        let handle = AppHandle(Arc::new(AppShared { containers, stopping, drain_timeout }));
        #[cfg(feature = "testing")]
        observer.inspect(|observer| observer.apps.started.add(Arc::downgrade(&handle.0)));
        // From here on, an early return drops the app, which stops whatever has started.
        let app = RunningApp { handle: handle.clone(), template: services.template, failures: failed };

        let automatic = || handle.containers().filter(|container| container.starts_with_the_app());
        // All at once, so that they share their requests for metadata.
        let mut starts = JoinSet::new();
        for container in automatic() {
            let (handle, id) = (handle.clone(), container.id().to_owned());
            starts.spawn(async move { handle.find(&id)?.start().await });
        }
        starts.join_all().await.into_iter().collect::<Result<(), Error>>()?;
        let deadline = Instant::now() + JOIN_WAIT;
        for container in automatic() {
            container.joined(deadline).await?;
        }
        Ok(app)
    }

    /// Finds every mistake that needs no cluster, and returns each listener's settings.
    fn check(&self) -> Result<Vec<ListenerSettings>, Error> {
        if let Some(state) = self.state_given_twice {
            return Err(Error::DuplicateState { state });
        }
        let mut ids = HashSet::new();
        if let Some(twin) = self.listeners.iter().find(|listener| !ids.insert(listener.id())) {
            return Err(Error::DuplicateListener { listener: twin.id().to_owned() });
        }
        self.config.check_overrides(&ids)?;
        self.listeners.iter().map(|listener| listener.resolve(&self.config, &self.states)).collect()
    }
}

impl fmt::Debug for KafkaApp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaApp")
            .field("config", &self.config)
            .field("listeners", &self.listeners)
            .finish_non_exhaustive()
    }
}
