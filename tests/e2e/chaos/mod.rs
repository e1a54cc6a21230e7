//! Service processes that come and go under load.
