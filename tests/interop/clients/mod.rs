//! Other projects' clients.
