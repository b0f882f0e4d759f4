//! `status` and `explain` as text.

use std::fmt::{Display, Formatter, Result};

use super::{Explanation, Repair, Status};
use crate::api::ProbeState;
use crate::model::text::{age, clip, clock, table};
use crate::model::{KERNEL_LOG, LogExcerpt, Step};
use crate::plan::explain::Fault;

/// Rows of each table, so that the whole fits on a screen.
const ROWS: usize = 10;

fn section<const N: usize>(
    f: &mut Formatter,
    head: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
) -> Result {
    let count = rows.len();
    if count > 0 {
        write!(f, "\n{}", table([head.map(String::from)].into_iter().chain(rows.take(ROWS))))?;
    }
    if count > ROWS {
        writeln!(f, "and {} more, which `-o json` lists", count - ROWS)?;
    }
    Ok(())
}

fn notices(f: &mut Formatter, mut notices: impl Iterator<Item = String>) -> Result {
    notices.by_ref().take(ROWS).try_for_each(|notice| writeln!(f, "! {}.", clip(&notice, 1000)))?;
    notices.next().map_or(Ok(()), |_| writeln!(f, "! `-o json` lists more."))
}

fn indented(f: &mut Formatter, rows: impl IntoIterator<Item = (impl Into<String>, String)>) -> Result {
    table(rows.into_iter().map(|(head, text)| [head.into(), text])).lines().try_for_each(|line| writeln!(f, "  {line}"))
}

pub fn waiting_for(fault: &Fault) -> String {
    fault.reason.map_or("being repaired".into(), |reason| reason.to_string())
}

impl Display for Status {
    fn fmt(&self, f: &mut Formatter) -> Result {
        writeln!(f, "{}.", self.summary())?;
        notices(f, self.notices())?;
        let pools = self.pools.iter().map(|pool| {
            [
                pool.name.to_string(),
                pool.nodes.to_string(),
                pool.mode(pool.restarts).into(),
                pool.mode(pool.reboots).into(),
                pool.state(),
            ]
        });
        section(f, ["POOL", "NODES", "RESTARTS", "REBOOTS", "STATE"], pools)?;
        let faults = self
            .faults
            .iter()
            .map(|it| [it.node.to_string(), it.fault.to_string(), age(it.since, self.at), waiting_for(it)]);
        section(f, ["NODE", "FAULT", "FOR", "WAITING"], faults)?;
        let repairs = self.repairs.iter().take(ROWS).map(|Repair { spec, status, .. }| {
            [
                spec.node.to_string(),
                spec.fault.to_string(),
                spec.action_name(),
                age(status.started_at, self.at),
                status.phase.to_string(),
            ]
        });
        section(f, ["NODE", "REPAIR OF", "BY", "AGE", "PHASE"], repairs)?;
        let requests = self.requests.iter().map(|it| {
            let done = format!("{}/{}", it.done, it.total);
            [it.name.to_string(), it.action.clone(), done, it.phase.to_string(), clip(&it.message, 160)]
        });
        section(f, ["REQUEST", "ACTION", "DONE", "PHASE", "MESSAGE"], requests)?;
        let example =
            self.faults.first().map(|fault| &fault.node).or(self.repairs.first().map(|repair| &repair.spec.node));
        example.map_or(Ok(()), |node| writeln!(f, "\nFor more about a node: nodemend explain {node}"))
    }
}

impl Display for Explanation {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match &self.pool {
            None => writeln!(f, "{} is no longer in the cluster.", self.node)?,
            Some(pool) => {
                let ready = if self.ready == Some(true) { "Ready" } else { "not Ready" };
                let (restarts, reboots) = (pool.mode(pool.restarts), pool.mode(pool.reboots));
                writeln!(
                    f,
                    "{} is {ready}, in pool {} (restarts {restarts}, reboots {reboots}).",
                    self.node, pool.name
                )?;
                let count = |state| self.probes.iter().flatten().filter(|probe| probe.state == state).count();
                match [ProbeState::Healthy, ProbeState::Faulty, ProbeState::Unknown].map(count) {
                    _ if self.probes.is_none() => writeln!(f, "No agent has reported on it since it booted.")?,
                    [pass, fail, unknown] => {
                        writeln!(f, "Its agent's probes: {pass} healthy, {fail} faulty, {unknown} unknown.")?
                    }
                }
            }
        }
        notices(f, self.warnings.iter().cloned().chain(self.pauses.iter().map(ToString::to_string)))?;
        if self.cordoned_early {
            writeln!(
                f,
                "It is cordoned early, until its fault ends or you run `nodemend cancel --node {}`.",
                self.node
            )?;
        }
        if self.faults.is_empty() && self.pool.is_some() {
            writeln!(f, "\nIt has no open fault. If it should have one, run `nodemend doctor`.")?;
        }
        for fault in &self.faults {
            writeln!(f, "\n{} has lasted {}, since {}", fault.fault, age(fault.since, self.at), clock(fault.since))?;
            let evidence = fault.evidence.iter().map(|line| ("Evidence", line.clone()));
            let head = if fault.reason.is_some() { "Waiting" } else { "Now" };
            indented(f, evidence.chain([(head, format!("{}: {}", waiting_for(fault), fault.message))]))?;
        }
        for asked in &self.requests {
            writeln!(f, "\nA {} is asked for: {}", asked.action, asked.by)?;
            let reason = asked.reason.map(|reason| format!("{reason}: ")).unwrap_or_default();
            indented(f, [("Waiting", format!("{reason}{}", asked.message))])?;
        }
        for repair @ Repair { name, status, .. } in &self.repairs {
            let ago = age(status.started_at, self.at);
            writeln!(f, "\n{}, {ago} ago: {} (NodeRepair {name})", repair.title(), status.phase)?;
            let shown = status.evidence.iter().filter(|line| self.with_logs || !line.starts_with(KERNEL_LOG));
            let evidence = shown.map(|line| ("Evidence".into(), line.clone()));
            let steps =
                status.steps.iter().map(|step| (step.at.strftime("%H:%M:%S").to_string(), step.message.clone()));
            indented(f, evidence.chain(steps).chain(repair.details().map(|(head, text)| (head.into(), text))))?;
            if self.with_logs {
                status.logs.iter().try_for_each(|excerpt| logs(f, excerpt))?;
            }
        }
        let has_logs = |Repair { status, .. }: &Repair| {
            !status.logs.is_empty() || status.evidence.iter().any(|line| line.starts_with(KERNEL_LOG))
        };
        match (self.with_logs, self.repairs.iter().any(has_logs)) {
            (false, true) => writeln!(f, "\nLines of its logs were kept: nodemend explain {} --evidence", self.node),
            (true, false) => writeln!(f, "\nNo lines of its logs were kept. Only a running agent can read them."),
            _ => Ok(()),
        }
    }
}

fn logs(f: &mut Formatter, excerpt: &LogExcerpt) -> Result {
    let step = excerpt.step.parse().map_or("step", Step::noun);
    if excerpt.previous_boot {
        writeln!(f, "\n  The last warnings and errors of the boot that the {step} ended:")?;
    } else {
        writeln!(f, "\n  Before the {step}, at {}:", clock(excerpt.at))?;
    }
    if excerpt.lines.is_empty() {
        writeln!(f, "    There were none.")?;
    }
    excerpt.lines.iter().try_for_each(|line| writeln!(f, "    {}", clip(line, 1000)))
}
