//! `nodemend check-config`.

use std::path::PathBuf;

use crate::model::{Method, Step};
use crate::policy::{Policy, Review, Share, Watched};

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Options {
    /// A policy file
    file: Option<PathBuf>,
    /// A Helm values file, whose `policy` is checked
    #[arg(long, value_name = "FILE")]
    values: Option<PathBuf>,
}

pub fn run(Options { file, values }: Options) -> anyhow::Result<String> {
    let review = if values.is_some() { Review::of_values } else { Review::of_policy };
    let path = values.or(file).expect("one of the two is required");
    let (_, Review { policy, warnings }) = Watched::open_with(&path, review)?;
    let warnings: String = warnings.iter().map(|warning| format!("warning: {warning}\n")).collect();
    Ok(format!("{}: valid\n{warnings}{}", path.display(), summary(&policy)))
}

/// What the policy allows where, so that its author can see that it says what was meant.
fn summary(policy: &Policy) -> String {
    let rest = if policy.pools.is_empty() { "all pools" } else { "other pools" };
    let pools =
        policy.pools.iter().map(|(name, pool)| (format!("pool {name}"), pool)).chain([(rest.into(), &policy.base)]);
    let lines = pools.map(|(name, pool)| {
        let reboots =
            if pool.reboot.enabled { format!("on ({})", in_turn(&pool.reboot.methods)) } else { "off".into() };
        let restarts = if pool.restart.enabled { "on" } else { "off" };
        let mut line = format!("{name}: restarts {restarts}, reboots {reboots}");
        for step in Step::BEYOND_REBOOT.into_iter().filter(|step| pool.allows(*step)) {
            let settings = pool.step(step);
            let approval = if settings.approval { "after an approval" } else { "with no approval" };
            line += &format!(", {step} on ({}) {approval}", in_turn(settings.methods));
        }
        if pool.limits.concurrent_per_pool != Share::Nodes(1) {
            line += &format!(", {} at a time", pool.limits.concurrent_per_pool);
        }
        if pool.reboot.when_required.enabled {
            line += &format!(", also for {}", pool.reboot.when_required.file.display());
        }
        for (point, hook) in pool.hooks.all() {
            line += &format!(", {point} hook {}", hook.name);
        }
        line + if pool.dry_run { ", as a dry run\n" } else { "\n" }
    });
    lines.collect()
}

fn in_turn(methods: &[Method]) -> String {
    Vec::from_iter(methods.iter().map(ToString::to_string)).join(", then ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_summary_of_a_policy_names_each_later_step_and_whether_it_asks_first() {
        let text = "replace: {enabled: true, methods: [karpenter]}\npools: {a: {replace: {approval: false}}}";
        assert_eq!(
            summary(&Policy::parse(text.as_bytes()).unwrap()),
            "pool a: restarts on, reboots off, replace on (karpenter) with no approval\n\
             other pools: restarts on, reboots off, replace on (karpenter) after an approval\n"
        );
    }
}
