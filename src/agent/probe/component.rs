//! Judges a component by both its process and its endpoint.

use super::discovered::Answer;
use super::endpoint::{self, NoAnswer};
use super::{Component, Discovered, Inputs, Reading, Verdict, docker, known, process};
use crate::model::fault::{CNI, CRI, KUBE_PROXY, KUBELET, POD_IDENTITY};

/// These serve what the API server tells them, so their health may depend on it.
const NEED_THE_API_SERVER: [&str; 3] = [CNI, KUBE_PROXY, POD_IDENTITY];

/// The reading of the process: `None` if it is not installed, and an error if that cannot be told.
type Found = anyhow::Result<Option<Reading>>;
/// The endpoint that answered. `None` if there is none to ask.
type Asked = Option<Result<String, NoAnswer>>;

pub async fn probe(fault: &str, discovered: &mut Discovered, inputs: &Inputs) -> Reading {
    let mut found = find(discovered, inputs).await;
    let asked = ask(fault, &found, discovered, inputs).await;
    if let Some(Ok(endpoint)) = &asked {
        let moved = discovered.endpoint.replace(endpoint.clone()).as_ref() != Some(endpoint);
        // Which runtime is in use shows only in its socket.
        if fault == CRI && moved {
            discovered.component = None;
            found = find(discovered, inputs).await;
        }
        if let Some(run) = &mut discovered.run {
            run.answer = Answer::Given;
        }
    }

    let mut reading = judge(fault, &found, &asked, discovered, inputs);
    discovered.blamed = None;
    if reading.verdict == Verdict::Fail {
        if let Some(excuse) = excuse(fault, &found, discovered, inputs).await {
            reading = Verdict::Excused.because(format!("not judged while {excuse}: {}", reading.message));
        } else if discovered.component.as_ref().is_some_and(docker::is_in_front_of_docker)
            && let Some(docker) = docker::trouble(inputs).await
        {
            discovered.blamed = Some(docker.component);
            reading = docker.reading;
        }
    }
    reading.tolerance = known::about(fault, discovered.component.as_ref()).tolerance;
    let activating = matches!(&found, Ok(Some(process)) if process.verdict == Verdict::Starting);
    reading.just_started =
        reading.verdict != Verdict::Fail && (activating || is_alive(&found) && is_new(discovered, inputs));
    reading.cannot_restart = restart_obstacle(fault, &found, &asked, discovered, inputs);
    reading
}

async fn find(discovered: &mut Discovered, inputs: &Inputs) -> Found {
    let process = process::find(discovered, inputs).await?;
    discovered.component = process.as_ref().map(|process| process.component.clone());
    if let Some((id, started_at)) = process.as_ref().and_then(|process| process.run.as_ref()) {
        discovered.note_run(id, *started_at, inputs.restarted_at);
    }
    Ok(process.map(|process| process.reading))
}

fn is_alive(found: &Found) -> bool {
    matches!(found, Ok(Some(reading)) if reading.verdict == Verdict::Alive)
}

fn is_new(discovered: &Discovered, inputs: &Inputs) -> bool {
    discovered.run.as_ref().is_some_and(|run| inputs.now.uptime < run.started_at + inputs.policy.start_timeout)
}

fn endpoints(fault: &str, discovered: &Discovered, inputs: &Inputs) -> Vec<String> {
    if !inputs.policy.endpoints.is_empty() {
        return inputs.policy.endpoints.clone();
    }
    known::about(fault, discovered.component.as_ref()).endpoints.iter().map(ToString::to_string).collect()
}

/// Once a run has answered on one endpoint, no other stands in for it. A new run may answer on any.
async fn ask(fault: &str, found: &Found, discovered: &Discovered, inputs: &Inputs) -> Asked {
    let mut endpoints = endpoints(fault, discovered, inputs);
    // Another runtime's socket must not be taken for that of one that is still starting.
    let may_have_moved =
        is_alive(found) && discovered.answer() == Answer::NotYet && !(fault == CRI && is_new(discovered, inputs));
    if let Some(last) = discovered.endpoint.as_ref().filter(|last| !may_have_moved && endpoints.contains(last)) {
        endpoints = vec![last.clone()];
    }
    endpoint::first_to_answer(fault, endpoints, &known::about(fault, discovered.component.as_ref()), inputs).await
}

fn judge(fault: &str, found: &Found, asked: &Asked, discovered: &Discovered, inputs: &Inputs) -> Reading {
    let known_endpoint =
        discovered.endpoint.as_ref().is_some_and(|it| endpoints(fault, discovered, inputs).contains(it));
    // A new run that has never answered may only have moved its endpoint, but the Node would be Ready then.
    let node_is_down = [KUBELET, CRI].contains(&fault) && inputs.node.as_ref().is_some_and(|node| !node.ready);
    let should_answer = known_endpoint && (discovered.answer() != Answer::NotYet || node_is_down);
    let is_unit = matches!(discovered.component, Some(Component::Unit(_)));
    match (found, asked) {
        (Ok(Some(down)), None | Some(Err(_))) if down.verdict != Verdict::Alive => down.clone(),
        // The unit is not what serves the endpoint, so restarting it would not help and could harm.
        (Ok(Some(down)), Some(Ok(endpoint))) if down.verdict != Verdict::Alive => {
            Verdict::Unknown.because(format!("{}, yet {endpoint} answers", down.message))
        }
        (Ok(Some(alive)), None) => Verdict::Alive.because(format!("{}, and has no endpoint to ask", alive.message)),
        (Ok(Some(alive)), Some(Ok(endpoint))) => {
            Verdict::Pass.because(format!("{}, and {endpoint} answers", alive.message))
        }
        (_, Some(Ok(endpoint))) => Verdict::Pass.because(format!("{endpoint} answers")),
        (Ok(None), _) => Verdict::Unknown.because("not installed on this node"),
        (_, Some(Err(NoAnswer { message, unasked: true }))) => {
            Verdict::Unknown.because(format!("the agent cannot ask {message}"))
        }
        (Ok(Some(alive)), Some(Err(NoAnswer { message, .. }))) => {
            let process = &alive.message;
            if discovered.answer() != Answer::Given && is_new(discovered, inputs) {
                Verdict::Starting.because(format!("{process}, and is still starting: {message}"))
            } else if should_answer {
                Verdict::Fail.because(format!("{process}, but {message}"))
            } else {
                Verdict::Unknown.because(format!("{process}, but its endpoint has never answered: {message}"))
            }
        }
        // A container's absence cannot be seen while the runtime is down, so only a unit is blamed then.
        (Err(_), Some(Err(NoAnswer { message, .. }))) if should_answer && is_unit => Verdict::Fail.because(message),
        (Err(error), _) => Verdict::Unknown.because(format!("cannot look for it: {error:#}")),
    }
}

/// What else is down that may be the cause of a failure.
async fn excuse(fault: &str, found: &Found, discovered: &Discovered, inputs: &Inputs) -> Option<&'static str> {
    let is_container = matches!(discovered.component, Some(Component::Container(_)));
    if is_container && inputs.containers_cannot_start {
        return Some("the kubelet or the runtime is down");
    }
    // A unit that has stopped loses nothing by being started.
    let needs_api_server = is_container || NEED_THE_API_SERVER.contains(&fault) && is_alive(found);
    let api_server = inputs.api_server.as_ref().filter(|_| needs_api_server)?;
    (!api_server.answers().await).then_some("the API server is away")
}

/// Why a component that is there could not be restarted.
fn restart_obstacle(
    fault: &str,
    found: &Found,
    asked: &Asked,
    discovered: &Discovered,
    inputs: &Inputs,
) -> Option<String> {
    inputs.policy.restart_after.0?;
    let answers = matches!(asked, Some(Ok(_)));
    let obstacle = match (found, &discovered.component) {
        (Err(error), Some(Component::Unit(_))) => format!("systemd cannot be asked: {error:#}"),
        (Err(error), None) if answers => format!("systemd cannot be asked: {error:#}"),
        (Ok(None), _) if answers => format!("it answers, but is none of faults.{fault}.units or .containers"),
        _ => return None,
    };
    Some(crate::model::text::clip(&obstacle, 300))
}
