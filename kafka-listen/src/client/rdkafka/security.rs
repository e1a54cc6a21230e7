//! What a client needs beyond its properties to make a secured connection.

use std::ffi::{CString, c_char, c_void};
use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::client::{Client, ClientContext};
use tokio::runtime::Handle;

use super::ffi::{self as c, text};
use crate::config::{BearerToken, Properties, Tokens};
use crate::error::ConfigError;
use crate::record::epoch_millis;

/// librdkafka wants a name for the token's subject, and only logs it.
const PRINCIPAL: &std::ffi::CStr = c"kafka-listen";

/// Names the cargo feature or the setting that is missing, where librdkafka would speak of its own build.
pub(super) fn check(properties: &Properties, has_feature: impl Fn(&str) -> bool) -> Result<(), ConfigError> {
    let protocol = properties.get("security.protocol").unwrap_or_default().to_ascii_lowercase();
    let mechanism = properties.get("sasl.mechanism").filter(|_| protocol.starts_with("sasl"));
    if protocol.starts_with("sasl") && mechanism.is_none() && !has_feature("sasl_gssapi") {
        return Err(properties.error(
            "security.protocol",
            "needs `sasl.mechanism`: PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER",
        ));
    }
    let needs_openssl = |(name, value): &(&str, &str)| match *name {
        "security.protocol" => protocol.ends_with("ssl"),
        "sasl.mechanism" => mechanism.is_some() && (value.starts_with("SCRAM") || *value == "OAUTHBEARER"),
        _ => name.starts_with("ssl.") && *name != "ssl.endpoint.identification.algorithm",
    };
    if let Some((name, _)) = properties.iter().find(needs_openssl).filter(|_| !has_feature("ssl")) {
        return Err(properties.error(
            name,
            "needs kafka-listen's cargo feature `tls` or `tls-vendored`, and this build has neither",
        ));
    }
    let has_built_in_source = ["enable.sasl.oauthbearer.unsecure.jwt", "sasl.oauthbearer.method"]
        .iter()
        .any(|name| properties.get(name).is_some());
    if mechanism == Some("OAUTHBEARER") && properties.tokens.is_none() && !has_built_in_source {
        return Err(
            properties.error("sasl.mechanism", "is OAUTHBEARER, which needs `KafkaConfig::token_provider`")
        );
    }
    Ok(())
}

/// A client's context. If the user has a token provider, it answers librdkafka's requests for a token.
pub(super) struct TokenFeed {
    provider: Option<(Tokens, Handle)>,
    /// Locked while a token is handed over, and cleared before the client is destroyed.
    is_live: Arc<Mutex<bool>>,
}

impl ClientContext for TokenFeed {}

impl TokenFeed {
    pub(super) fn new(properties: &Properties) -> Result<Self, ConfigError> {
        let provider = properties.tokens.as_ref().map(|tokens| match &tokens.runtime {
            Some(runtime) => Ok((tokens.clone(), runtime.clone())),
            None => Err(ConfigError::new("a token provider needs a tokio runtime to start on")),
        });
        Ok(Self { provider: provider.transpose()?, is_live: Arc::new(Mutex::new(true)) })
    }

    /// # Safety
    /// `conf` is live, and `self` becomes the context of the client that is made from it.
    pub(super) unsafe fn install(&self, conf: *mut c::rd_kafka_conf_t) {
        if self.provider.is_some() {
            // SAFETY: the caller vouches for it.
            unsafe {
                c::rd_kafka_conf_set_oauthbearer_token_refresh_cb(conf, Some(on_token_wanted));
                c::rd_kafka_conf_enable_sasl_queue(conf, 1);
            }
        }
    }

    /// Has librdkafka ask for tokens on its background thread, so that nobody has to poll for its requests.
    pub(super) fn start(client: &Client<Self>) {
        if client.context().provider.is_some() {
            // SAFETY: the client is live. Freeing a null error does nothing.
            unsafe {
                c::rd_kafka_error_destroy(c::rd_kafka_sasl_background_callbacks_enable(client.native_ptr()))
            };
        }
    }

    pub(super) fn end(&self) {
        *self.is_live.lock() = false;
    }
}

unsafe extern "C" fn on_token_wanted(client: *mut c::rd_kafka_t, _: *const c_char, context: *mut c_void) {
    // SAFETY: the rdkafka crate makes the context the client's opaque pointer, and it outlives the client's threads.
    let TokenFeed { provider, is_live } = unsafe { &*context.cast::<TokenFeed>() };
    let Some((tokens, runtime)) = provider.clone() else { return };
    let request = TokenRequest { client, is_live: Arc::clone(is_live) };
    runtime.spawn(async move {
        if let Err(reason) = tokens.get().await.and_then(|token| request.grant(&token)) {
            request.fail(&reason);
        }
    });
}

/// It holds no handle on the client, because a tokio worker must not be the one to destroy that.
struct TokenRequest {
    client: *mut c::rd_kafka_t,
    is_live: Arc<Mutex<bool>>,
}

// SAFETY: librdkafka's API is thread-safe, and `is_live` guards each use of the client.
unsafe impl Send for TokenRequest {}

impl TokenRequest {
    fn grant(&self, token: &BearerToken) -> Result<(), String> {
        let unusable = |why: &str| format!("the provider's token is not usable: {why}");
        let c_string = |text: &String| {
            CString::new(&**text).map_err(|_| unusable("the token has a NUL character in it"))
        };
        let value = c_string(&token.value)?;
        let extensions = token.extensions.iter().flat_map(|(name, value)| [name, value]);
        let extensions: Vec<CString> = extensions.map(c_string).collect::<Result<_, _>>()?;
        let mut pointers: Vec<*const c_char> = extensions.iter().map(|text| text.as_ptr()).collect();
        let (is_live, mut message) = (self.is_live.lock(), [0; 512]);
        if !*is_live {
            return Ok(());
        }
        // SAFETY: the lock keeps the client live. The strings are copied, and the buffer stays NUL-terminated.
        unsafe {
            let code = c::rd_kafka_oauthbearer_set_token(
                self.client,
                value.as_ptr(),
                epoch_millis(token.expires_at),
                PRINCIPAL.as_ptr(),
                pointers.as_mut_ptr(),
                pointers.len(),
                message.as_mut_ptr(),
                message.len(),
            );
            // After its colon, the message may quote a value.
            code.result().map_err(|_| unusable(text(message.as_ptr()).split(": ").next().unwrap_or_default()))
        }
    }

    fn fail(&self, reason: &str) {
        let is_live = self.is_live.lock();
        if *is_live {
            tracing::warn!(reason, "no token to authenticate with; asking again in 10 s");
            let reason = CString::new(reason.replace('\0', " ")).unwrap_or_default();
            // SAFETY: the lock keeps the client live, and the reason is copied.
            unsafe { c::rd_kafka_oauthbearer_set_token_failure(self.client, reason.as_ptr()) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::KafkaConfig;

    #[test]
    fn what_is_missing_is_named() {
        let cases = [
            ("SSL", "", false, Some("`security.protocol` needs kafka-listen's cargo feature `tls`")),
            (
                "SASL_PLAINTEXT",
                "scram-sha-512",
                false,
                Some("`sasl.mechanism` needs kafka-listen's cargo feature"),
            ),
            ("SASL_PLAINTEXT", "PLAIN", false, None),
            ("SASL_SSL", "", true, Some("needs `sasl.mechanism`")),
            ("SASL_SSL", "OAUTHBEARER", true, Some("token_provider")),
            ("SASL_SSL", "SCRAM-SHA-256", true, None),
        ];
        for (protocol, mechanism, has_openssl, wanted) in cases {
            let config = KafkaConfig::new("127.0.0.1:1")
                .set("security.protocol", protocol)
                .set("sasl.mechanism", mechanism);
            let checked =
                check(&config.admin_properties().unwrap(), |feature| feature == "ssl" && has_openssl);
            let message = checked.err().map(|error| error.to_string());
            assert_eq!(
                message.as_ref().map(|message| wanted.is_some_and(|it| message.contains(it))),
                wanted.map(|_| true),
                "{message:?}"
            );
        }
    }
}
