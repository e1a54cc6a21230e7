//! Bearer tokens for SASL/OAUTHBEARER, and where they come from.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::runtime::Handle;
use tokio::sync::Mutex;

/// Shorter than the time that `start()` waits for the cluster, so that its error can name the provider as the cause.
const PROVIDER_TIMEOUT: Duration = Duration::from_secs(6);

type Fetching = Pin<Box<dyn Future<Output = Result<BearerToken, String>> + Send>>;

/// What a [token provider](crate::KafkaConfig::token_provider) returns. Its `Debug` output hides the token.
#[derive(Clone)]
pub struct BearerToken {
    pub(crate) value: String,
    pub(crate) expires_at: SystemTime,
    pub(crate) extensions: Vec<(String, String)>,
}

impl BearerToken {
    /// A token that is good for `lifetime` from now: the `access_token` and `expires_in` of an OAuth answer.
    pub fn new(value: impl Into<String>, lifetime: Duration) -> Self {
        const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
        Self {
            value: value.into(),
            expires_at: SystemTime::now() + lifetime.min(LONGEST),
            extensions: Vec::new(),
        }
    }

    /// Adds a SASL extension, such as `logicalCluster`.
    #[must_use]
    pub fn extension(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.extensions.push((name.into(), value.into()));
        self
    }
}

impl fmt::Debug for BearerToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BearerToken").field("expires_at", &self.expires_at).finish_non_exhaustive()
    }
}

/// The user's provider, and its last token, which all the clients of one configuration share.
pub(super) struct Provider {
    fetch: Box<dyn Fn() -> Fetching + Send + Sync>,
    /// The token, and the time at which half its lifetime is over. librdkafka asks for a new one at four fifths.
    last: Mutex<Option<(BearerToken, SystemTime)>>,
}

/// A provider, and the runtime that a client was made on, if any.
#[derive(Clone)]
pub(crate) struct Tokens {
    pub(super) provider: Arc<Provider>,
    pub(crate) runtime: Option<Handle>,
}

impl Tokens {
    /// Must run on a tokio runtime.
    pub(crate) async fn get(&self) -> Result<BearerToken, String> {
        let mut last = self.provider.last.lock().await;
        if let Some((token, _)) = last.as_ref().filter(|(_, stale_at)| SystemTime::now() < *stale_at) {
            return Ok(token.clone());
        }
        let provider = Arc::clone(&self.provider);
        // A task of its own, so that a panic is an error.
        let fetched =
            tokio::spawn(async move { tokio::time::timeout(PROVIDER_TIMEOUT, (provider.fetch)()).await })
                .await;
        let token = match fetched {
            Ok(Ok(answer)) => answer.map_err(|error| format!("the token provider failed: {error}"))?,
            Ok(Err(_)) => {
                return Err(format!("the token provider gave no answer within {PROVIDER_TIMEOUT:?}"));
            }
            Err(_) => return Err("the token provider panicked".to_owned()),
        };
        let now = SystemTime::now();
        *last = Some((token.clone(), now + token.expires_at.duration_since(now).unwrap_or_default() / 2));
        Ok(token)
    }
}

impl Provider {
    pub(super) fn new(fetch: impl Fn() -> Fetching + Send + Sync + 'static) -> Self {
        Self { fetch: Box::new(fetch), last: Mutex::default() }
    }
}
