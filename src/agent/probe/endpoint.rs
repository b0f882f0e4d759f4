//! Asks a component whether it works, on its port or socket.

use std::io;

use anyhow::{Context, bail, ensure};
use futures::future::join_all;
use rustix::io::Errno;
use tokio::net::{TcpStream, UnixStream};

use super::known::Known;
use super::{Inputs, within};
use crate::agent::cri::Runtime;
use crate::agent::host::Host;
use crate::model::fault::CRI;
use crate::net::outbound;

/// These say that the agent could not ask, and nothing about the component.
const OWN_ERRORS: [Errno; 7] =
    [Errno::MFILE, Errno::NFILE, Errno::NOMEM, Errno::NOBUFS, Errno::ADDRNOTAVAIL, Errno::ACCESS, Errno::PERM];

pub struct NoAnswer {
    pub message: String,
    /// The question never left the agent.
    pub unasked: bool,
}

/// The first of `endpoints` that answers. `None` if there is none to try.
pub async fn first_to_answer(
    fault: &str,
    endpoints: Vec<String>,
    known: &Known,
    inputs: &Inputs,
) -> Option<Result<String, NoAnswer>> {
    let limit = inputs.timeout.max(known.timeout);
    let try_one = async |endpoint: String| match within(limit, ask(fault, &endpoint, known, &inputs.host)).await {
        Ok(()) => Ok(endpoint),
        Err(error) => {
            let code = error.chain().find_map(|cause| Errno::from_io_error(cause.downcast_ref::<io::Error>()?));
            let unasked = code.is_some_and(|code| OWN_ERRORS.contains(&code));
            Err(NoAnswer { message: format!("{endpoint}: {}", error.root_cause()), unasked })
        }
    };
    join_all(endpoints.into_iter().map(try_one)).await.into_iter().reduce(Result::or)
}

async fn ask(fault: &str, endpoint: &str, known: &Known, host: &Host) -> anyhow::Result<()> {
    match endpoint.split_once("://") {
        Some(("unix", _)) if fault == CRI => runtime(host, Some(endpoint)).await?.ready().await?,
        Some(("unix", path)) => drop(UnixStream::connect(host.path(path)).await?),
        Some(("tcp", address)) => drop(TcpStream::connect(address).await?),
        Some(("http", _)) => {
            let mut request = outbound::local_client()?.get(endpoint);
            for (name, value) in known.headers {
                request = request.header(*name, *value);
            }
            let status = request.send().await?.status();
            // The kubelet's probes take a redirect as a pass too.
            ensure!(status.is_success() || status.is_redirection(), "HTTP {status}");
        }
        _ => bail!("not an endpoint that can be probed"),
    }
    Ok(())
}

pub async fn runtime(host: &Host, endpoint: Option<&str>) -> anyhow::Result<Runtime> {
    let socket =
        endpoint.and_then(|endpoint| endpoint.strip_prefix("unix://")).context("the runtime has not been found")?;
    Runtime::connect(&host.path(socket)).await
}
