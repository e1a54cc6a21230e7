//! kafka-listen in each security mode.
