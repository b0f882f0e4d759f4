//! HTTP and TLS for the controller, the agent and the command line.

pub mod outbound;
pub mod prometheus;
pub mod proxy;
pub mod server;
