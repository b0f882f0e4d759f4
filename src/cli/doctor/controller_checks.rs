//! The checks that the controller makes for `doctor`, with its own credentials and network. Nothing is rebooted.

use anyhow::Context;
use futures::future::{join_all, join3};
use tokio::net::TcpStream;

use super::{finding, ok, route, rules};
use crate::api::{Finding, Level};
use crate::model::text::some_of;
use crate::model::{CALL_TIMEOUT, LookupError, Method, Target};
use crate::net::outbound;
use crate::plan::Snapshot;
use crate::policy::{Endpoint, Policy, Reboot};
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
}

impl<'a> ControllerChecks<'a> {
    pub fn new(policy: &'a Policy, snapshot: &Snapshot) -> Self {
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
        Self { policy, groups }
    }

    pub async fn run(self) -> Vec<Finding> {
        let methods =
            self.groups.iter().flat_map(|group| group.settings.methods.iter().map(move |method| group.check(*method)));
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
        let (methods, routes, rules) = join3(join_all(methods), join_all(routes), join_all(rules)).await;
        methods.into_iter().chain(routes.into_iter().chain(rules).flatten()).collect()
    }
}

impl Group<'_> {
    async fn check(&self, method: Method) -> Finding {
        let node = &self.sample.node;
        let result = match method {
            Method::Agent if self.has_agent => Ok("agents are there to take the order".into()),
            Method::Agent => Err("no agent has reported".into()),
            Method::Webhook => {
                match tokio::time::timeout(CALL_TIMEOUT.std(), tcp_check(&self.settings.webhook)).await {
                    Ok(Ok(())) => Ok("its port is open; only a reboot would prove its token".into()),
                    Ok(Err(error)) => Err(format!("{error:#}")),
                    Err(_) => Err(format!("no connection in {CALL_TIMEOUT}")),
                }
            }
            _ => match providers::locate(method, &self.sample, self.settings).await {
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

/// Any request might be taken for an order, so this only connects.
async fn tcp_check(endpoint: &Endpoint) -> anyhow::Result<()> {
    outbound::token(endpoint).await?;
    let url = reqwest::Url::parse(&endpoint.url)?;
    let address = format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(80));
    TcpStream::connect(address).await.map(drop).context("cannot connect to reboot.webhook.url")
}
