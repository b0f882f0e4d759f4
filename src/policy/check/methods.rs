//! Checks each step's methods, and the settings that they need.

use strum::IntoEnumIterator;

use super::{Checked, job_template, positive, require, under, url};
use crate::model::ids::{is_id, is_node_name};
use crate::model::{Method, Step};
use crate::policy::{Aws, Huawei, PoolPolicy, Providers};

pub fn check(pool: &PoolPolicy) -> Checked {
    under(&["reboot"], clouds(&pool.reboot.huawei, &pool.reboot.aws))?;
    under(&["providers"], providers(&pool.providers))?;
    for step in [Step::Reboot].into_iter().chain(Step::BEYOND_REBOOT) {
        under(&[&step.to_string()], one_step(pool, step))?;
    }
    let power_cycle = &pool.power_cycle;
    let can_see_off = power_cycle.methods.iter().any(|method| method.abilities().shows_power);
    let fix = "needs a method that can show the machine to be off: `huawei`, `aws` or `redfish`";
    require(!power_cycle.fence || can_see_off || !power_cycle.enabled, &["powerCycle", "fence"], fix)
}

fn clouds(huawei: &Huawei, aws: &Aws) -> Checked {
    for (text, path) in [
        (&huawei.endpoint, ["huawei", "endpoint"]),
        (&huawei.cce_endpoint, ["huawei", "cceEndpoint"]),
        (&aws.endpoint, ["aws", "endpoint"]),
        (&aws.auto_scaling_endpoint, ["aws", "autoScalingEndpoint"]),
    ] {
        if !text.is_empty() {
            url(text, &path)?;
        }
    }
    for (text, path) in [
        (&huawei.region, ["huawei", "region"]),
        (&huawei.project_id, ["huawei", "projectId"]),
        (&huawei.cluster_id, ["huawei", "clusterId"]),
        (&aws.region, ["aws", "region"]),
    ] {
        require(text.is_empty() || is_id(text), &path, "is not an ID; write it with letters, digits and `-` only")?;
    }
    Ok(())
}

fn providers(providers: &Providers) -> Checked {
    clouds(&providers.huawei, &providers.aws)?;
    providers.redfish.nodes.iter().try_for_each(|(node, address)| {
        let path = ["redfish", "nodes", node];
        require(is_node_name(node), &path, "is not a node's name; write one as `kubectl get nodes` shows it")?;
        url(address, &path)
    })
}

fn one_step(pool: &PoolPolicy, step: Step) -> Checked {
    let settings = pool.step(step);
    let methods = settings.methods;
    let can_do_it = |method: &Method| method.abilities().steps.contains(&step);
    let able: Vec<_> = Method::iter().filter(can_do_it).map(|method| format!("`{method}`")).collect();
    let is_needed = settings.enabled || step == Step::Reboot;
    require(!methods.is_empty() || !is_needed, &["methods"], format!("is empty; list a method, such as {}", able[0]))?;
    for (index, method) in methods.iter().enumerate() {
        require(!methods[..index].contains(method), &["methods"], format!("lists `{method}` twice; remove one"))?;
        let fix = format!("`{method}` cannot do a {}; choose from {}", step.noun(), able.join(", "));
        require(can_do_it(method), &["methods"], fix)?;
    }
    if step != Step::Reboot {
        positive(settings.timeout, &["timeout"])?;
    }
    if !settings.webhook.url.is_empty() {
        url(&settings.webhook.url, &["webhook", "url"])?;
    }
    let needs = |method, is_set: bool, key: &str| {
        require(is_set || !methods.contains(&method), &["methods"], format!("lists `{method}`; set {key} too"))
    };
    needs(Method::Job, settings.job.is_set(), &format!("{step}.job"))?;
    if settings.job.is_set() {
        under(&["job"], job_template(settings.job))?;
        let can_run = !settings.job.on_node || step == Step::Reboot;
        require(can_run, &["job", "onNode"], "the Job would go down with the node before it had finished; remove it")?;
    }
    needs(Method::Webhook, !settings.webhook.url.is_empty(), &format!("{step}.webhook.url"))?;
    let Providers { huawei, redfish, .. } = &pool.providers;
    let endpoints = !huawei.endpoint.is_empty() && (huawei.cluster_id.is_empty() || !huawei.cce_endpoint.is_empty());
    needs(Method::Huawei, endpoints || !huawei.region.is_empty(), "providers.huawei.region")?;
    needs(Method::Huawei, !step.is_rebuild() || !huawei.cluster_id.is_empty(), "providers.huawei.clusterId")?;
    needs(Method::Redfish, !redfish.nodes.is_empty(), "providers.redfish.nodes")
}
