//! What a client needs beyond its properties to make a secured connection.

use std::ffi::{CString, c_char, c_void};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::ffi::{self as c, ErrorCode, ErrorKind};
use super::text;
use crate::client::epoch_millis;
use crate::config::{BearerToken, Properties, Tokens};
use crate::error::ConfigError;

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

/// Whether an error means that a broker and this client do not accept each other, as opposed to a lost connection.
pub(super) fn is_rejection(code: ErrorCode, reason: &str) -> bool {
    let is_lost = ["Disconnected", "transport failure", "reset by peer", "Timed out"]
        .iter()
        .any(|part| reason.contains(part));
    // Under TLS 1.3 a broker's verdict on our certificate comes after the handshake, as an alert on a read.
    reason.contains(" alert ")
        || (matches!(code.kind(), ErrorKind::Authentication | ErrorKind::SSL) && !is_lost)
}

/// Answers one client's calls for a token, on its background thread, so that nobody has to poll for them.
pub(super) struct TokenFeed {
    tokens: Tokens,
    runtime: Handle,
    /// Held while a token is handed over, and cleared before the client is destroyed.
    is_live: Arc<Mutex<bool>>,
}

struct Client(*mut c::rd_kafka_t);

// SAFETY: librdkafka's API is thread-safe, and `is_live` guards each use.
unsafe impl Send for Client {}

impl TokenFeed {
    pub(super) fn new(tokens: &Tokens) -> Result<Arc<Self>, ConfigError> {
        let runtime = tokens
            .runtime
            .clone()
            .ok_or_else(|| ConfigError::new("a token provider needs a tokio runtime to start on"))?;
        Ok(Arc::new(Self { tokens: tokens.clone(), runtime, is_live: Arc::new(Mutex::new(true)) }))
    }

    /// # Safety
    /// `conf` is live, and `self` stays where it is until the client that is made from `conf` has been destroyed.
    pub(super) unsafe fn install(&self, conf: *mut c::rd_kafka_conf_t) {
        // SAFETY: the caller vouches for both pointers.
        unsafe {
            c::rd_kafka_conf_set_opaque(conf, std::ptr::from_ref(self).cast_mut().cast());
            c::rd_kafka_conf_set_oauthbearer_token_refresh_cb(conf, Some(on_token_wanted));
            c::rd_kafka_conf_enable_sasl_queue(conf, 1);
        }
    }

    /// # Safety
    /// `client` is live, and was made from the configuration given to [`install`](Self::install).
    pub(super) unsafe fn start(&self, client: *mut c::rd_kafka_t) {
        // SAFETY: the caller vouches for it. Freeing a null error does nothing.
        unsafe { c::rd_kafka_error_destroy(c::rd_kafka_sasl_background_callbacks_enable(client)) };
    }

    pub(super) fn end(&self) {
        *self.is_live.lock() = false;
    }
}

unsafe extern "C" fn on_token_wanted(client: *mut c::rd_kafka_t, _: *const c_char, feed: *mut c_void) {
    // SAFETY: `install` asks that the feed outlive the client's threads.
    let feed = unsafe { &*feed.cast::<TokenFeed>() };
    let (client, tokens, is_live) = (Client(client), feed.tokens.clone(), Arc::clone(&feed.is_live));
    feed.runtime.spawn(async move {
        let token = tokens.get().await;
        let is_live = is_live.lock();
        if *is_live {
            // SAFETY: the client is not destroyed while the lock is held.
            unsafe { client.answer(token) };
        }
    });
}

impl Client {
    /// # Safety
    /// The client is live.
    unsafe fn answer(&self, token: Result<BearerToken, String>) {
        // SAFETY: the caller vouches for the client, and the reason is copied.
        unsafe {
            if let Err(reason) = token.and_then(|token| {
                self.set_token(&token).map_err(|why| format!("the provider's token is not usable: {why}"))
            }) {
                tracing::warn!(reason, "no token to authenticate with; asking again in 10 s");
                let reason = CString::new(reason.replace('\0', " ")).unwrap_or_default();
                c::rd_kafka_oauthbearer_set_token_failure(self.0, reason.as_ptr());
            }
        }
    }

    unsafe fn set_token(&self, token: &BearerToken) -> Result<(), String> {
        let c_string =
            |text: &String| CString::new(text.as_str()).map_err(|_| "the token has a NUL character in it");
        let value = c_string(&token.value)?;
        let extensions: Vec<CString> = token
            .extensions
            .iter()
            .flat_map(|(name, value)| [name, value])
            .map(c_string)
            .collect::<Result<_, _>>()?;
        let mut pointers: Vec<*const c_char> = extensions.iter().map(|text| text.as_ptr()).collect();
        let (expiry, mut message) = (epoch_millis(token.expires_at), [0; 512]);
        // SAFETY: the strings are copied, and the buffer has the size given and stays NUL-terminated.
        unsafe {
            let code = c::rd_kafka_oauthbearer_set_token(
                self.0,
                value.as_ptr(),
                expiry,
                PRINCIPAL.as_ptr(),
                pointers.as_mut_ptr(),
                pointers.len(),
                message.as_mut_ptr(),
                message.len(),
            );
            // After its colon, the message may quote a value.
            let reason = || text(message.as_ptr()).split(": ").next().unwrap_or_default().to_owned();
            if code.is_error() { Err(reason()) } else { Ok(()) }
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
