//! Configuration files, as people save them.
