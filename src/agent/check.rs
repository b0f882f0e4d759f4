//! `nodemend check`: one round of probes, and no action.

use std::path::PathBuf;

use anyhow::anyhow;
use futures::future::join_all;

use super::clock::Moment;
use super::host::Host;
use super::probe::{Inputs, Prober, Verdict, Writer};
use super::{HostRoot, state};
use crate::model::fault::CRI;
use crate::policy::{AgentPolicy, Policy};

#[derive(clap::Args)]
pub struct Options {
    /// The policy file [default: the policy of this machine's agent, or else the built-in one]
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
    let host = Host::new(&options.host.readable()?);
    let policy = match (&options.config, state::read(&host, state::POLICY)) {
        (Some(file), _) => Policy::load(file)?,
        (None, Ok(saved)) => AgentPolicy::parse(&saved).map_err(|error| anyhow!("the agent's policy: {error}"))?.policy,
        (None, Err(_)) => Policy::built_in(),
    };
    let (pool, writer) = (policy.pool(&options.pool), Writer::start()?);
    // What a running agent has learned tells a hung component from one that never answered.
    let discovered = state::load(&host).discovered;
    let probe = async |fault: &str, runtime| {
        let inputs = Inputs {
            host: host.clone(),
            writer: writer.clone(),
            policy: pool.faults[fault].clone(),
            timeout: policy.probes.timeout,
            now: Moment::now(),
            runtime,
            restarted_at: None,
            containers_cannot_start: false,
            node: None,
            api_server: None,
        };
        let mut prober = Prober::new(discovered.get(fault).cloned().unwrap_or_default());
        (prober.probe(fault, &inputs).await, prober.discovered.endpoint)
    };
    let (runtime, socket) = probe(CRI, None).await;
    let faults: Vec<_> = pool.faults.keys().filter(|fault| pool.fault(fault).is_some()).collect();
    let round = faults
        .iter()
        .map(async |fault| if *fault == CRI { runtime.clone() } else { probe(fault, socket.clone()).await.0 });

    let (mut rows, mut failed) = (vec![["FAULT", "RESULT", "DETAIL"].map(String::from)], false);
    let mut warnings = String::new();
    for (fault, reading) in faults.iter().zip(join_all(round).await) {
        let result = match reading.verdict {
            Verdict::Pass => "Healthy",
            Verdict::Fail => "Faulty",
            Verdict::Starting => "Starting",
            Verdict::Alive | Verdict::Masked | Verdict::Excused | Verdict::Unknown => "Unknown",
        };
        failed |= reading.verdict == Verdict::Fail;
        if let Some(obstacle) = reading.cannot_restart {
            warnings += &format!("\nNothing could be restarted for {fault}: {obstacle}\n");
        }
        rows.push([fault.to_string(), result.into(), reading.message]);
    }
    Ok((crate::model::text::table(rows) + &warnings, failed))
}
