//! nodemend heals broken Kubernetes nodes.
//!
//! The binary is the product. This library exists so that `main.rs`, the tests and the benchmarks can share code, and
//! promises no stable API.

pub mod agent;
pub mod api;
pub mod cli;
pub mod cluster;
pub mod config;
pub mod controller;
pub mod doctor;
pub mod fault;
pub mod id;
pub mod intake;
pub mod ledger;
pub mod outbound;
pub mod period;
pub mod plan;
pub mod proxy;
pub mod reboot;
pub mod server;
pub mod service;
pub mod sim;
pub mod status;
pub mod text;
