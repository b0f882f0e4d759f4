//! Refuses a policy that is well formed but cannot be what its author meant.

mod methods;

use super::yaml::{Mistake, nearest};
use super::{ConditionStatus, FaultCondition, Hook, JobTemplate, Policy, PoolPolicy, Prometheus};
use crate::model::fault::{self, BUILT_IN};
use crate::model::ids::{is_label_name, is_node_name};
use crate::model::time::Period;
use crate::model::{HookPoint, Step};

type Checked = Result<(), Mistake>;

fn require(holds: bool, path: &[&str], fix: impl Into<String>) -> Checked {
    if holds { Ok(()) } else { Err(Mistake::at(path, fix)) }
}

fn positive(period: Period, path: &[&str]) -> Checked {
    require(period > Period::ZERO, path, "cannot be zero; write a longer duration, or leave the key out")
}

fn under(prefix: &[&str], checked: Checked) -> Checked {
    checked.map_err(|inner| Mistake { path: [super::strings(prefix), inner.path].concat(), ..inner })
}

pub fn policy(policy: &Policy) -> Checked {
    let (alerts, limits, probes) = (&policy.alerts, &policy.limits, &policy.probes);
    require(!alerts.node_labels.is_empty(), &["alerts", "nodeLabels"], "is empty; list a label, such as `node`")?;
    positive(alerts.fresh_for, &["alerts", "freshFor"])?;
    let fix = format!("is below alerts.freshFor; write {} or more", alerts.fresh_for);
    require(alerts.expire_after >= alerts.fresh_for, &["alerts", "expireAfter"], fix)?;
    for (index, alertmanager) in alerts.alertmanagers.iter().enumerate() {
        url(&alertmanager.url, &["alerts", "alertmanagers", &index.to_string(), "url"])?;
    }
    under(&["alerts", "prometheus"], prometheus(&alerts.prometheus))?;
    positive(probes.period, &["probes", "period"])?;
    positive(probes.timeout, &["probes", "timeout"])?;
    require(probes.failures >= 2, &["probes", "failures"], "one failed probe is never a fault; write 2 or more")?;
    for (limit, key) in
        [(limits.concurrent_reboots, "concurrentReboots"), (limits.reboots_per_node_per_day, "rebootsPerNodePerDay")]
    {
        require(limit > 0, &["limits", key], "cannot be 0; write 1 or more, or set reboot.enabled to false")?;
    }
    let percent = ["limits", "breaker", "percent"];
    require((0.0..=100.0).contains(&limits.breaker.percent), &percent, "is out of range; write 0 to 100")?;
    for (index, sign) in policy.other_controller_signs.iter().enumerate() {
        let key = sign.split('=').next().unwrap_or_default();
        let stem = key.strip_suffix('*').unwrap_or(key);
        let plain = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
        let fix = "write a taint's or an annotation's `key`, `key=value` or `prefix*`, with no effect and no spaces";
        let valid = !stem.is_empty() && stem.chars().all(plain) && !sign.contains([' ', ':']);
        let path = ["otherControllerSigns", &index.to_string()];
        require(valid, &path, fix)?;
        let ours = stem.starts_with("nodemend.io") || key != stem && "nodemend.io/".starts_with(stem);
        require(!ours, &path, "matches nodemend's own marks; write a longer key")?;
    }
    positive(policy.history.keep, &["history", "keep"])?;
    pool(&policy.base)?;
    policy.pools.iter().try_for_each(|(name, overridden)| under(&["pools", name], pool(overridden)))
}

fn prometheus(prometheus: &Prometheus) -> Checked {
    if *prometheus == Prometheus::default() {
        return Ok(());
    }
    require(prometheus.is_set(), &[], "has no `url`; add one like `http://prometheus.monitoring:9090`")?;
    url(&prometheus.url, &["url"])?;
    let is_printable = prometheus.tenant.bytes().all(|byte| byte.is_ascii_graphic());
    require(is_printable, &["tenant"], "cannot be sent in a header; write it in ASCII, with no spaces")?;
    prometheus.match_labels.keys().try_for_each(|name| {
        require(is_label_name(name), &["matchLabels", name], "is not a label's name; use letters, digits and `_`")
    })
}

fn condition(FaultCondition { r#type: kind, status, .. }: &FaultCondition) -> Checked {
    require(!kind.is_empty(), &[], "has no `type`; add one like `type: KernelDeadlock`")?;
    let is_true_when_well = kind.ends_with("Ready") && !kind.ends_with("NotReady");
    let fix = format!("{kind} is True on a healthy node; write `status: False`");
    require(!is_true_when_well || *status != ConditionStatus::True, &[], fix)
}

fn pool(pool: &PoolPolicy) -> Checked {
    pool.faults.keys().try_for_each(|name| under(&["faults", name], one_fault(pool, name)))?;
    let (reboot, drain) = (&pool.reboot, &pool.drain);
    let fix = "cannot be 0; write 1 or more, or set restart.enabled to false";
    require(pool.restart.attempts > 0, &["restart", "attempts"], fix)?;
    for (period, path) in [
        (pool.restart.retry_after, ["restart", "retryAfter"]),
        (reboot.method_timeout, ["reboot", "methodTimeout"]),
        (drain.max_timeout, ["drain", "maxTimeout"]),
        (pool.verify.timeout, ["verify", "timeout"]),
    ] {
        positive(period, &path)?;
    }
    let fix =
        format!("is {}, above drain.maxTimeout ({}); lower it or raise that", drain.min_timeout, drain.max_timeout);
    require(drain.min_timeout <= drain.max_timeout, &["drain", "minTimeout"], fix)?;

    let fix = "cannot be 0; write 1 or more, or set reboot.enabled to false";
    require(pool.limits.failures_per_pool_per_day > 0, &["limits", "failuresPerPoolPerDay"], fix)?;
    let fix = "cannot be 0; write 1 or more, or switch reset and replace off";
    require(pool.limits.rebuilds_per_pool_per_day > 0, &["limits", "rebuildsPerPoolPerDay"], fix)?;
    let fix = "is a relative path; start it with `/`";
    require(reboot.when_required.file.is_absolute(), &["reboot", "whenRequired", "file"], fix)?;
    for name in &pool.verify.resources {
        let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        require(is_name, &["verify", "resources"], format!("cannot use `{name}`; write one like `nvidia.com/gpu`"))?;
    }
    for point in [HookPoint::BeforeDrain, HookPoint::BeforeReturn] {
        let hooks = pool.hooks.at(point);
        for (index, one) in hooks.iter().enumerate() {
            under(&["hooks", &point.to_string(), &index.to_string()], hook(one, &hooks[..index]))?;
        }
    }
    methods::check(pool)
}

fn hook(Hook { name, webhook, job, timeout, .. }: &Hook, earlier: &[Hook]) -> Checked {
    require(!name.is_empty(), &[], "has no `name`; add one like `name: burn-in`")?;
    let is_plain = name.len() <= 63 && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    require(is_plain, &["name"], "cannot name a hook; use up to 63 letters, digits, `-`, `_` and `.`")?;
    require(
        earlier.iter().all(|hook| hook.name != *name),
        &["name"],
        "is the name of an earlier hook; choose another",
    )?;
    positive(*timeout, &["timeout"])?;
    match (*webhook != Default::default(), job.is_set()) {
        (true, false) => url(&webhook.url, &["webhook", "url"]),
        (false, true) => under(&["job"], job_template(job)),
        (true, true) => Err(Mistake::at(&[], "has both `webhook` and `job`; make two hooks of it")),
        (false, false) => Err(Mistake::at(&[], "has nothing to run; add `webhook` or `job`")),
    }
}

fn job_template(JobTemplate { namespace, cron_job, .. }: &JobTemplate) -> Checked {
    for (name, key) in [(namespace, "namespace"), (cron_job, "cronJob")] {
        require(
            !name.is_empty(),
            &[],
            format!("has no `{key}`; write one like `{{namespace: checks, cronJob: burn-in}}`"),
        )?;
        let is_name = is_node_name(name) && *name == name.to_ascii_lowercase();
        require(is_name, &[key], "is not an object's name; use small letters, digits, `-` and `.`")?;
    }
    Ok(())
}

fn one_fault(pool: &PoolPolicy, name: &str) -> Checked {
    let policy = &pool.faults[name];
    if fault::built_in(name).is_none() {
        let aliased = BUILT_IN.iter().find(|known| known.aliases.iter().any(|alias| alias.eq_ignore_ascii_case(name)));
        // Built-in names differ from each other by a letter or two, so only a closer match is taken for a slip.
        let slip = nearest(name, BUILT_IN.iter().map(|known| known.name))
            .filter(|known| strsim::osa_distance(&known.to_lowercase(), &name.to_lowercase()) <= 1);
        if let Some(meant) = aliased.map(|known| known.name).or(slip) {
            return Err(Mistake::at(&[], format!("is not a built-in fault; did you mean `{meant}`?")));
        }
        let plain =
            (1..=63).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        require(plain, &[], "cannot name a fault; use up to 63 letters, digits, `-`, `_` and `.`")?;
    }
    for alias in &policy.aliases {
        let mut reserved = pool.reserved_spellings();
        if let Some((other, _)) = reserved.find(|(of, known)| *of != name && known.eq_ignore_ascii_case(alias)) {
            return Err(Mistake::at(&["aliases"], format!("`{alias}` already means {other}; remove it")));
        }
    }
    for container in &policy.containers {
        let named =
            container.split_once('/').is_some_and(|(namespace, name)| !namespace.is_empty() && !name.is_empty());
        require(named, &["containers"], format!("cannot use `{container}`; write one like `kube-system/kube-proxy`"))?;
    }
    for endpoint in &policy.endpoints {
        let usable = reqwest::Url::parse(endpoint).is_ok_and(|url| match url.scheme() {
            "tcp" => url.port().is_some(),
            "unix" => endpoint.starts_with("unix:///"),
            scheme => scheme == "http",
        });
        require(
            usable,
            &["endpoints"],
            format!("cannot use `{endpoint}`; write http://…, tcp://host:port or unix:///path"),
        )?;
    }
    let paths = policy.paths.as_deref().unwrap_or_default();
    require(paths.iter().all(|path| path.is_absolute()), &["paths"], "has a relative path; start each with `/`")?;
    require(
        paths.is_empty() || name == fault::READONLY,
        &["paths"],
        format!("only {} has paths; remove it", fault::READONLY),
    )?;
    for (index, listed) in policy.conditions.iter().enumerate() {
        under(&["conditions", &index.to_string()], condition(listed))?;
    }
    let is_in_order = !policy.steps.is_empty() && policy.steps.is_sorted_by(|earlier, later| earlier < later);
    require(is_in_order, &["steps"], "must be some of `[reboot, powerCycle, reset, replace, drain]`, in that order")?;
    let is_due = policy.reboot_after.0.is_some() || !policy.steps.contains(&Step::Drain) || !policy.enabled;
    require(is_due, &["steps"], "would never be taken; set rebootAfter, at which the first step is due")?;
    let is_as_built = policy.unreachable || name != fault::UNREACHABLE;
    require(is_as_built, &["unreachable"], "cannot be false for this fault; remove it")?;
    let restartable = !policy.unreachable || policy.restart_after.0.is_none();
    require(restartable, &["restartAfter"], "nothing can be restarted on a silent node; remove it")?;
    for (threshold, key) in [(policy.restart_after, "restartAfter"), (policy.reboot_after, "rebootAfter")] {
        threshold.0.map_or(Ok(()), |period| positive(period, &[key]))?;
    }
    if let (Some(restart), Some(reboot)) = (policy.restart_after.0, policy.reboot_after.0) {
        let fix =
            format!("is {reboot}, below restartAfter ({restart}); raise it, or lower restartAfter or make it `never`");
        require(restart <= reboot, &["rebootAfter"], fix)?;
    }
    Ok(())
}

fn url(text: &str, path: &[&str]) -> Checked {
    let url = reqwest::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    require(url.is_some(), path, "is not a URL; write one like `https://host:port/path`")?;
    require(url.is_some_and(|url| url.password().is_none()), path, "holds a password; keep credentials in a file")
}
