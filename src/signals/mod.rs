//! Pure readers of what the outside says: alerts, silences, and a Node's labels, taints and conditions.

pub mod intake;
pub mod ledger;
pub mod node;
pub mod silence;
