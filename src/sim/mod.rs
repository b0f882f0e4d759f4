//! A model of the cluster, for driving the ledger and the planner on a virtual clock.

pub mod store;
