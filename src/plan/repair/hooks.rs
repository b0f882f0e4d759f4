//! Runs the hooks of one point in their order. A hook is called only once its run is stored, and runs once for a step.

use super::marks;
use super::send::target;
use crate::model::time::Period;
use crate::model::{HookPoint, HookRun, HookState, HookStatus, JobName, Repair, Transition};
use crate::plan::{Draft, Effect, HookCall, Key, NodeView};
use crate::policy::{Hook, OnFailure};

/// A hook is asked less often the longer it takes, between these two.
const SHORTEST_PAUSE: Period = Period::millis(500);
const LONGEST_PAUSE: Period = Period::seconds(10);

pub(super) enum Hooks {
    Passed,
    Running,
    Failed(String),
}

pub(super) fn run(point: HookPoint, node: &NodeView, draft: &mut Draft, repair: &mut Repair) -> Hooks {
    for hook in node.policy.hooks.at(point) {
        let is_its_run = |run: &HookRun| run.point == point && run.name == hook.name;
        let Some(index) = repair.status.hooks.iter().position(is_its_run) else {
            begin(point, hook, node, repair);
            return Hooks::Running;
        };
        if repair.status.hooks[index].state == HookState::Running {
            follow(index, hook, node, draft, repair);
        }
        let run = &repair.status.hooks[index];
        if run.state == HookState::Running {
            return Hooks::Running;
        }
        if run.state.is_failure() && hook.on_failure == OnFailure::Fail {
            return Hooks::Failed(describe_failure(run));
        }
    }
    // A hook that is still running has been taken out of the policy.
    repair.stop_hooks(node.now());
    Hooks::Passed
}

/// For a node that has recovered. The hooks are left out if the node has been neither drained nor rebooted, or if a
/// person has put it back in service.
pub(super) fn run_before_return(node: &NodeView, draft: &mut Draft, repair: &mut Repair) -> Hooks {
    // A retry and a repair that was rebuilt from its marks follow an earlier repair, whose drain counts.
    let was_repaired = repair.status.has_happened(&Transition::Drained)
        || repair.status.has_happened(&Transition::Rebooted)
        || repair.retry_of.is_some()
        || repair.is_rebuilt();
    if !was_repaired || node.policy.hooks.before_return.is_empty() {
        return Hooks::Passed;
    }
    if !marks::are_intact(&node.facts.marks, repair) {
        draft.options.confirm.insert(Key::Node(node.name.clone()));
        return Hooks::Passed;
    }
    run(HookPoint::BeforeReturn, node, draft, repair)
}

/// The `beforeReturn` hook that keeps the node from returning, if one does.
pub fn failure_before_return(hooks: &[Hook], repair: &Repair) -> Option<String> {
    let counts = |run: &HookRun| hooks.iter().any(|hook| hook.name == run.name && hook.on_failure == OnFailure::Fail);
    let mut runs = repair.status.hooks.iter().filter(|run| run.point == HookPoint::BeforeReturn && counts(run));
    runs.find(|run| run.state.is_failure()).map(describe_failure)
}

fn describe_failure(run: &HookRun) -> String {
    let how = if run.state == HookState::Failed { "failed" } else { "did not finish" };
    let detail = if run.message.is_empty() { String::new() } else { format!(" ({})", run.message) };
    format!("{} {how}{detail}", run.label())
}

fn begin(point: HookPoint, hook: &Hook, node: &NodeView, repair: &mut Repair) {
    let key = repair.action.key(&repair.id);
    let run = HookRun {
        point,
        name: hook.name.clone(),
        state: HookState::Running,
        started_at: node.now(),
        ended_at: None,
        job: hook.job.is_set().then(|| JobName::of_hook(&hook.job.namespace, &key, point, &hook.name)),
        job_seen: false,
        message: String::new(),
    };
    repair.log(node.now(), Transition::HookStarted, format!("{} has begun, and has {}", run.label(), hook.timeout));
    repair.status.hooks.push(run);
}

fn follow(index: usize, hook: &Hook, node: &NodeView, draft: &mut Draft, repair: &mut Repair) {
    let target = target(node, repair);
    let run = &mut repair.status.hooks[index];
    let is_about_it =
        |call: &HookCall| call.target.key() == target.key() && call.run.point == run.point && call.run.name == run.name;
    let last = node.context.snapshot.hook_replies.get(node.name).filter(|(call, _)| is_about_it(call));
    if let Some((call, status)) = last {
        run.job_seen |= status.job_seen;
        run.message.clone_from(&status.message);
        // The result is always fetched once after the time is up, since no controller may have run until then.
        if status.state != HookState::Running || call.is_last() {
            return end(index, hook, status, node, repair);
        }
        let pause = Period::between(run.started_at, call.at).third().clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        if !node.due((call.at + pause).min(run.started_at + hook.timeout)) {
            return;
        }
    }
    let call = Box::new(HookCall { target, hook: hook.clone(), run: run.clone(), at: node.now() });
    let confirm = node.context.as_seen([Key::Health(node.name.clone()), Key::Node(node.name.clone())]);
    draft.effects.push(Effect::CallHook { call, confirm });
}

fn end(index: usize, hook: &Hook, status: &HookStatus, node: &NodeView, repair: &mut Repair) {
    let run = &mut repair.status.hooks[index];
    run.ended_at = Some(node.now());
    run.state = status.state;
    if status.state == HookState::Running {
        run.state = HookState::Stopped;
        run.message = format!("its {} are up; {}", hook.timeout, status.message);
    }
    let (transition, message) = match (run.state, hook.on_failure) {
        (HookState::Passed, _) => (Transition::HookPassed, format!("{} passed", run.label())),
        (_, OnFailure::Fail) => (Transition::HookFailed, describe_failure(run)),
        (_, OnFailure::Continue) => (Transition::HookFailed, format!("{}; the repair goes on", describe_failure(run))),
    };
    repair.status.evidence.extend(status.log.iter().map(|line| format!("hook {}: {line}", hook.name)));
    repair.log(node.now(), transition, message);
}
