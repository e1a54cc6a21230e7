//! The test kit: a cluster for each test, and waits in place of sleeps.
