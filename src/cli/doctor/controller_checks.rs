//! The checks that the controller makes for `doctor`, with its own credentials and network. Nothing is rebooted.

use anyhow::Context;
use futures::future::{join_all, join4};
use tokio::net::TcpStream;

use super::{finding, ok, problem, route, rules};
use crate::api::{Finding, Level};
use crate::k8s::job::{JobError, Jobs};
use crate::model::text::some_of;
use crate::model::{CALL_TIMEOUT, HookPoint, LookupError, Method, Target};
use crate::net::outbound;
use crate::plan::Snapshot;
use crate::policy::{Endpoint, Hook, JobTemplate, Policy, Reboot};
use crate::providers;

/// The pools that are rebooted in the same way.
struct Group<'a> {
    settings: &'a Reboot,
    pools: Vec<String>,
    /// One of their nodes, to stand for the others.
    sample: Target,
    has_agent: bool,
}

pub struct ControllerChecks<'a> {
    policy: &'a Policy,
    groups: Vec<Group<'a>>,
    jobs: Jobs,
}

impl<'a> ControllerChecks<'a> {
    pub fn new(policy: &'a Policy, snapshot: &Snapshot, jobs: Jobs) -> Self {
        let mut groups: Vec<Group> = Vec::new();
        let mut nodes: Vec<_> = snapshot.nodes.iter().filter(|(_, node)| node.value.ineligible.is_none()).collect();
        nodes.sort_by_key(|(_, node)| (node.value.role.is_control_plane(), !node.value.ready));
        for (name, node) in nodes {
            let (pool, settings) = (&node.value.pool, &policy.pool(&node.value.pool).reboot);
            let index = groups.iter().position(|group| group.settings == settings).unwrap_or_else(|| {
                groups.push(Group {
                    settings,
                    pools: Vec::new(),
                    sample: Target::of(name, &node.value),
                    has_agent: false,
                });
                groups.len() - 1
            });
            let group = &mut groups[index];
            group.has_agent |= snapshot.report(name).is_some();
            if !group.pools.iter().any(|known| *pool == **known) {
                group.pools.push(pool.to_string());
            }
        }
        Self { policy, groups, jobs }
    }

    pub async fn run(self) -> Vec<Finding> {
        let jobs = &self.jobs;
        let methods = self
            .groups
            .iter()
            .flat_map(|group| group.settings.methods.iter().map(move |method| group.check(*method, jobs)));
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
        let (methods, hooks, routes, rules) =
            join4(join_all(methods), join_all(hooks), join_all(routes), join_all(rules)).await;
        methods.into_iter().chain(hooks).chain(routes.into_iter().chain(rules).flatten()).collect()
    }
}

impl Group<'_> {
    async fn check(&self, method: Method, jobs: &Jobs) -> Finding {
        let node = &self.sample.node;
        let result = match method {
            Method::Agent if self.has_agent => Ok("agents are there to take the order".into()),
            Method::Agent => Err("no agent has reported".into()),
            Method::Webhook => {
                let connected = check_port(&self.settings.webhook, "reboot.webhook.url").await;
                connected.map(|()| "its port is open; only a reboot would prove its token".into())
            }
            Method::Job => check_template(&self.settings.job, jobs).await,
            Method::Huawei | Method::Aws => match providers::locate(method, &self.sample, self.settings, jobs).await {
                Ok(instance) => Ok(format!("{node} is the running instance {instance}")),
                Err(LookupError::Hypernode) => Ok(format!("the keys work, and {node} is part of a hypernode")),
                Err(LookupError::Other(why)) => Err(format!("for {node}: {why}")),
            },
        };
        let (check, pools) = (format!("method {method}"), some_of(&self.pools));
        let level = if self.settings.enabled { Level::Problem } else { Level::Note };
        match result {
            Ok(message) => ok(&check, format!("in {pools}: {message}")),
            Err(why) => finding(level, &check, format!("in {pools}: {why}"), "fix that, or change reboot.methods"),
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
