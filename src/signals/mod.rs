//! Turns what the cluster and the monitoring say into facts about faults. Everything here is pure.

pub mod intake;
pub mod ledger;
