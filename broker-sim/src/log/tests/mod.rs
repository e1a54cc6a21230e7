//! Tests of logs on real files.
