//! `nodemend check`: one round of probes, and no action.

use std::path::PathBuf;

use futures::future::join_all;

use super::host::Host;
use super::probe::{Inputs, Prober, Verdict};
use super::{HostRoot, state};
use crate::config::Policy;
use crate::fault::CRI;

#[derive(clap::Args)]
pub struct Options {
    /// The policy file [default: the built-in policy]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The pool whose overrides apply
    #[arg(long, default_value = "default")]
    pool: String,
    #[command(flatten)]
    host: HostRoot,
}

/// The table, and whether a probe failed.
pub async fn run(options: Options) -> anyhow::Result<(String, bool)> {
    let policy = options.config.as_deref().map(Policy::load).transpose()?.unwrap_or_else(Policy::built_in);
    let (host, pool) = (Host::new(&options.host.readable()?), policy.pool(&options.pool));
    // What a running agent has learned tells a hung component from one that never answered.
    let learned = state::load(&host).learned;
    let probe = async |fault: &str, runtime| {
        let (host, timeout) = (host.clone(), policy.probes.timeout);
        let inputs = Inputs { host, policy: pool.faults[fault].clone(), timeout, runtime, node: None };
        let mut prober = Prober::new(learned.get(fault).cloned().unwrap_or_default());
        (prober.probe(fault, &inputs).await, prober.learned.endpoint)
    };
    let (runtime, socket) = probe(CRI, None).await;
    let faults: Vec<_> = pool.faults.keys().filter(|fault| pool.fault(fault).is_some()).collect();
    let round = faults
        .iter()
        .map(async |fault| if *fault == CRI { runtime.clone() } else { probe(fault, socket.clone()).await.0 });

    let (mut rows, mut failed) = (vec![["FAULT", "RESULT", "DETAIL"].map(String::from)], false);
    for (fault, reading) in faults.iter().zip(join_all(round).await) {
        let result = match reading.verdict {
            Verdict::Pass => "Healthy",
            Verdict::Fail | Verdict::Starting => "Faulty",
            Verdict::Alive | Verdict::Masked | Verdict::Unknown => "Unknown",
        };
        failed |= result == "Faulty";
        rows.push([fault.to_string(), result.into(), reading.message]);
    }
    Ok((crate::text::table(rows), failed))
}
