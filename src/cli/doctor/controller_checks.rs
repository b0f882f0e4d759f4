//! The checks that the controller makes for `doctor`, with its own credentials and network. No step is taken.

use anyhow::Context;
use futures::future::{join, join_all, join5};
use tokio::net::TcpStream;

use super::{finding, ok, problem, route, rules};
use crate::api::{Finding, Level};
use crate::k8s::job::{JobError, Jobs};
use crate::model::text::some_of;
use crate::model::{CALL_TIMEOUT, HookPoint, LookupError, Method, Step, Target};
use crate::net::outbound;
use crate::plan::Snapshot;
use crate::policy::{Endpoint, Hook, JobTemplate, Policy, PoolPolicy};
use crate::{k8s, providers};

/// The pools that take one step in the same way.
struct Group<'a> {
    policy: &'a PoolPolicy,
    pools: Vec<String>,
    /// One of their nodes, to stand for the others. Its action is the step.
    sample: Target,
    has_agent: bool,
}

pub struct ControllerChecks<'a> {
    policy: &'a Policy,
    groups: Vec<Group<'a>>,
    /// One node of each pool that uses the `huawei` method.
    cce_pools: Vec<(Target, &'a PoolPolicy)>,
    jobs: Jobs,
}

impl<'a> ControllerChecks<'a> {
    pub fn new(policy: &'a Policy, snapshot: &Snapshot, jobs: Jobs) -> Self {
        let (mut groups, mut cce_pools) = (Vec::<Group>::new(), Vec::<(Target, _)>::new());
        let mut nodes: Vec<_> = snapshot.nodes.iter().filter(|(_, node)| node.value.ineligible.is_none()).collect();
        nodes.sort_by_key(|(_, node)| (node.value.role.is_control_plane(), !node.value.ready));
        for (name, node) in nodes.into_iter().map(|(name, node)| (name, &node.value)) {
            let (pool, policy) = (&node.pool, policy.pool(&node.pool));
            let later_steps = Step::BEYOND_REBOOT.into_iter().filter(|step| policy.allows(*step));
            for step in [Step::Reboot].into_iter().chain(later_steps) {
                let is_its = |group: &Group| {
                    group.sample.action == step
                        && group.policy.step(step) == policy.step(step)
                        && group.policy.providers == policy.providers
                };
                let index = groups.iter().position(is_its).unwrap_or_else(|| {
                    groups.push(Group {
                        policy,
                        pools: Vec::new(),
                        sample: Target::of(name, node, step),
                        has_agent: false,
                    });
                    groups.len() - 1
                });
                let group = &mut groups[index];
                group.has_agent |= snapshot.report(name).is_some();
                if !group.pools.iter().any(|known| *pool == **known) {
                    group.pools.push(pool.to_string());
                }
                let uses_huawei = policy.allows(step) && policy.step(step).methods.contains(&Method::Huawei);
                if uses_huawei && cce_pools.iter().all(|(sample, _)| sample.pool != *pool) {
                    cce_pools.push((Target::of(name, node, step), policy));
                }
            }
        }
        Self { policy, groups, cce_pools, jobs }
    }

    pub async fn run(self) -> Vec<Finding> {
        let jobs = &self.jobs;
        let methods = self.groups.iter().flat_map(|group| {
            group.policy.step(group.sample.action).methods.iter().map(move |method| group.check(*method, jobs))
        });
        let mut hooks = Vec::new();
        for hook in self.policy.all_pools().flat_map(|pool| pool.hooks.all()) {
            if !hooks.contains(&hook) {
                hooks.push(hook);
            }
        }
        let hooks = hooks.into_iter().map(|(point, hook)| check_hook(point, hook, jobs));
        let names: Vec<_> =
            (0..self.policy.alerts.alertmanagers.len()).map(|index| format!("alerts.alertmanagers[{index}]")).collect();
        let routes = self
            .policy
            .alerts
            .alertmanagers
            .iter()
            .zip(&names)
            .map(|(endpoint, name)| route::check(endpoint, name, self.policy));
        let prometheus = Some(&self.policy.alerts.prometheus).filter(|settings| settings.is_set());
        let rules = prometheus.map(|settings| rules::check(settings, "alerts.prometheus", self.policy));
        let volumes = join_all(self.groups.iter().map(|group| group.check_volumes(jobs)));
        let guards = join(volumes, join_all(self.cce_pools.iter().map(check_cce)));
        let (methods, (mut volumes, cce), hooks, routes, rules) =
            join5(join_all(methods), guards, join_all(hooks), join_all(routes), join_all(rules)).await;
        volumes.dedup();
        methods
            .into_iter()
            .chain(volumes.into_iter().chain(cce).flatten())
            .chain(hooks)
            .chain(routes.into_iter().chain(rules).flatten())
            .collect()
    }
}

impl Group<'_> {
    async fn check(&self, method: Method, jobs: &Jobs) -> Finding {
        let (node, step) = (&self.sample.node, self.sample.action);
        let settings = self.policy.step(step);
        let result = match method {
            Method::Agent if self.has_agent => Ok("agents are there to take the order".into()),
            Method::Agent => Err("no agent has reported".into()),
            Method::Webhook => {
                let connected = check_port(settings.webhook, &format!("{step}.webhook.url")).await;
                connected.map(|()| format!("its port is open; only a {} would prove its token", step.noun()))
            }
            Method::Job => check_template(settings.job, jobs).await,
            _ => match providers::locate(method, &self.sample, self.policy, jobs).await {
                Ok(instance) if step == Step::Reboot => Ok(format!("{node} is the running instance {instance}")),
                Ok(instance) => Ok(format!("{node} is {instance}, which could be {}", step.participle())),
                Err(LookupError::Hypernode) => Ok(format!("the keys work, and {node} is part of a hypernode")),
                Err(LookupError::Other(why) | LookupError::Impossible(why)) => Err(format!("for {node}: {why}")),
            },
        };
        let check = if step == Step::Reboot { format!("method {method}") } else { format!("{step} by {method}") };
        let (level, pools) = (if settings.enabled { Level::Problem } else { Level::Note }, some_of(&self.pools));
        match result {
            Ok(message) => ok(&check, format!("in {pools}: {message}")),
            Err(why) => {
                finding(level, &check, format!("in {pools}: {why}"), format!("fix that, or change {step}.methods"))
            }
        }
    }

    /// A step that may destroy data is held for as long as the volumes cannot be read.
    async fn check_volumes(&self, jobs: &Jobs) -> Option<Finding> {
        if !self.policy.destroys_data(self.sample.action) {
            return None;
        }
        let why = k8s::find_local_volumes(&jobs.client, &self.sample.node).await.err()?;
        Some(problem("local volumes", why, "let the controller list persistentvolumes"))
    }
}

/// Two repairers would undo each other's work.
async fn check_cce((sample, policy): &(Target, &PoolPolicy)) -> Option<Finding> {
    let (check, pool) = ("CCE's self-healing", &sample.pool);
    match providers::cce_heals_itself(sample, policy).await {
        Ok(false) => None,
        Ok(true) => Some(problem(check, format!("it is on in pool {pool}"), "switch it off there, or pause that pool")),
        Err(why) => {
            Some(finding(Level::Note, check, format!("in {pool}: {why}"), "see in CCE's console that it is off"))
        }
    }
}

async fn check_hook(point: HookPoint, hook: &Hook, jobs: &Jobs) -> Finding {
    let result = if hook.job.is_set() {
        check_template(&hook.job, jobs).await
    } else {
        check_port(&hook.webhook, "its url").await.map(|()| "its port is open".into())
    };
    let check = format!("hook {}", hook.name);
    match result {
        Ok(message) => ok(&check, format!("{point}: {message}")),
        Err(why) => problem(&check, format!("{point}: {why}"), format!("fix that, or change hooks.{point}")),
    }
}

async fn check_template(JobTemplate { namespace, cron_job, .. }: &JobTemplate, jobs: &Jobs) -> Result<String, String> {
    jobs.rehearse(namespace, cron_job).await.map_err(JobError::into_message)?;
    Ok(format!("the API server would accept a Job made from CronJob {namespace}/{cron_job}"))
}

async fn check_port(endpoint: &Endpoint, key: &str) -> Result<(), String> {
    match tokio::time::timeout(CALL_TIMEOUT.std(), tcp_check(endpoint, key)).await {
        Ok(connected) => connected.map_err(|error| format!("{error:#}")),
        Err(_) => Err(format!("no connection in {CALL_TIMEOUT}")),
    }
}

/// Any request might be taken for an order, so this only connects.
async fn tcp_check(endpoint: &Endpoint, key: &str) -> anyhow::Result<()> {
    outbound::token(endpoint).await?;
    let url = reqwest::Url::parse(&endpoint.url)?;
    let address = format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(80));
    TcpStream::connect(address).await.map(drop).with_context(|| format!("cannot connect to {key}"))
}
