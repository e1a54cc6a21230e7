//! The signals that ask a process to end.

/// Starts to listen at once, and resolves at SIGINT or SIGTERM.
#[cfg(unix)]
pub(crate) fn termination() -> std::io::Result<impl Future> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Resolves at Ctrl-C.
#[cfg(not(unix))]
pub(crate) fn termination() -> std::io::Result<impl Future> {
    Ok(tokio::signal::ctrl_c())
}
