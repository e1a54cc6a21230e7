//! Tests of kafka-listen that need broker-sim's faults or inspection.

mod chaos;
mod listeners;
mod sending;
