//! Configuration files, as people save them, and what they declare.

mod files;
mod plain_rdkafka;
mod topics;
