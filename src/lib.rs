//! nodemend heals broken Kubernetes nodes.
//!
//! The binary is the product. This library exists so that `main.rs`, the tests and the benchmarks can share code, and
//! promises no stable API.

pub mod agent;
pub mod api;
pub mod backtest;
pub mod cli;
pub mod controller;
pub mod k8s;
pub mod model;
pub mod net;
pub mod plan;
pub mod policy;
pub mod providers;
pub mod service;
pub mod signals;
pub mod sim;
