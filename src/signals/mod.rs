//! Pure readers of what the outside says: alerts, silences, and a Node's labels, taints and conditions.

pub mod intake;
pub mod ledger;
pub mod listing;
pub mod node;
pub mod observation;
pub mod promql;
pub mod silence;
