//! Tests of kafka-listen that need broker-sim's faults or inspection.

mod cli;
mod error_codes;
mod groups;
mod links;
mod listeners;
mod reconnections;
mod round_trips;
mod sending;
