use super::*;
use crate::model::Labels;
use crate::model::fault::KUBELET;

fn parse(text: &str) -> Policy {
    Policy::parse(text.as_bytes()).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

#[test]
fn a_file_that_says_nothing_gives_the_defaults() {
    for text in [
        "# nothing\n",
        "---\n",
        "{}",
        "reboot: {webhook: {}, huawei: {}, aws: {}}",
        "reboot:\nfaults:\n  KubeletProblem:\npools:\n",
    ] {
        assert_eq!(parse(text), parse(""), "{text}");
    }
}

#[test]
fn a_pool_overrides_single_keys_and_inherits_the_rest() {
    let policy = parse(
        "faults: {KubeletProblem: {restartAfter: 20s}}\nreboot: {enabled: true, cooldown: 1h}\n\
         pools: {007: {reboot: {cooldown: 3h}, faults: {KubeletProblem: {rebootAfter: never}}}}",
    );
    let (pool, rest) = (policy.pool("007"), policy.pool("other"));
    assert_eq!(
        (pool.reboot.enabled, pool.reboot.cooldown, rest.reboot.cooldown),
        (true, Period::minutes(180), Period::minutes(60))
    );
    let thresholds = |pool: &PoolPolicy| (pool.faults[KUBELET].restart_after.0, pool.faults[KUBELET].reboot_after.0);
    assert_eq!(thresholds(pool), (Some(Period::seconds(20)), None));
    assert_eq!(thresholds(rest), (Some(Period::seconds(20)), Some(Period::seconds(180))));
}

#[test]
fn files_are_read_as_people_save_and_type_them() {
    let want = parse("reboot:\n  cooldown: 1h\nverify:\n  timeout: 20m\n");
    let typed = "\u{feff}reboot:\r\n  cooldown: 1h0m0s\r\nverify:\r\n  timeout: 20 min\r\n";
    assert_eq!(parse(typed), want);
    assert_eq!(Policy::parse(&typed.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), Ok(want));
}

#[test]
fn a_mistake_is_named_with_its_line_its_key_and_the_fix() {
    for (text, want) in [
        ("dryRun: true\nreboot:\n  enabeld: true", "line 3: reboot.enabeld: unknown key; did you mean `enabled`?"),
        ("history:\n  forever: 1", "line 2: history.forever: unknown key; use one of keep"),
        (
            "pools:\n  a:\n    probes: {}",
            "line 3: pools.a.probes: unknown key; use one of dryRun, startupGrace, faults, restart, reboot, powerCycle, reset, replace, providers, drain, verify, hooks, limits",
        ),
        (
            "pools: {a: {limits: {concurrentReboots: 2}}}",
            "line 1: pools.a.limits.concurrentReboots: unknown key; use one of concurrentPerPool, cordonedPerPool, failuresPerPoolPerDay, rebuildsPerPoolPerDay",
        ),
        (
            "limits: {cordonedPerPool: 0.1}",
            "line 1: limits.cordonedPerPool: cannot use `0.1`; write 1 or more nodes, or a part of the pool such as `10%`",
        ),
        (
            "hooks: {beforeDrain: [{name: a}]}",
            "line 1: hooks.beforeDrain.0: has nothing to run; add `webhook` or `job`",
        ),
        (
            "hooks: {beforeReturn: [{name: a, job: {namespace: checks}}]}",
            "line 1: hooks.beforeReturn.0.job: has no `cronJob`; write one like `{namespace: checks, cronJob: burn-in}`",
        ),
        ("reboot: {methods: [job]}", "line 1: reboot.methods: lists `job`; set reboot.job too"),
        (
            "faults: {CRIProblem: {steps: [drain, reboot]}}",
            "line 1: faults.CRIProblem.steps: must be some of `[reboot, powerCycle, reset, replace, drain]`, in that order",
        ),
        (
            "faults: {Hot: {steps: [drain]}}",
            "line 1: faults.Hot.steps: would never be taken; set rebootAfter, at which the first step is due",
        ),
        (
            "\nstartupGrace: 180",
            "line 2: startupGrace: `180` has no unit; write `180s` for seconds or `180m` for minutes",
        ),
        ("verify: {timeout: 2M}", "line 1: verify.timeout: in `2M`, a capital M means months; write `2m` for minutes"),
        (
            "verify: {timeout: soon}",
            "line 1: verify.timeout: `soon` is not a duration; write one like `50s`, `15m` or `2h`",
        ),
        (
            "verify: {timeout: 0s}",
            "line 1: verify.timeout: cannot be zero; write a longer duration, or leave the key out",
        ),
        ("dryRun: 'true'", "line 1: dryRun: cannot use string \"true\"; write true or false, with no quotes"),
        ("reboot: true", "line 1: reboot: cannot use boolean `true`; write `key: value` lines, indented under it"),
        ("reboot: []", "line 1: reboot: cannot use a list; write `key: value` lines, indented under it"),
        (
            "reboot:\n  methods:\n  - agent\n  - webhok",
            "line 4: reboot.methods.1: unknown value `webhok`; did you mean `webhook`?",
        ),
        ("reboot:\n  methods: [webhook]", "line 2: reboot.methods: lists `webhook`; set reboot.webhook.url too"),
        (
            "reboot: {webhook: {url: bmc}}",
            "line 1: reboot.webhook.url: is not a URL; write one like `https://host:port/path`",
        ),
        (
            "reboot: {aws: {region: eu west}}",
            "line 1: reboot.aws.region: is not an ID; write it with letters, digits and `-` only",
        ),
        ("reset: {enabled: true}", "line 1: reset.methods: is empty; list a method, such as `webhook`"),
        (
            "reset: {methods: [aws]}",
            "line 1: reset.methods: `aws` cannot do a reset; choose from `webhook`, `huawei`, `job`",
        ),
        (
            "powerCycle: {methods: [redfish]}",
            "line 1: powerCycle.methods: lists `redfish`; set providers.redfish.nodes too",
        ),
        ("replace: {methods: [webhook]}", "line 1: replace.methods: lists `webhook`; set replace.webhook.url too"),
        (
            "powerCycle: {enabled: true, fence: true, methods: [job], job: {namespace: a, cronJob: b}}",
            "line 1: powerCycle.fence: needs a method that can show the machine to be off: `huawei`, `aws` or `redfish`",
        ),
        (
            "faults: {CRIProblem: {steps: [reset, reboot]}}",
            "line 1: faults.CRIProblem.steps: must be some of `[reboot, powerCycle, reset, replace, drain]`, in that order",
        ),
        ("reboot: {methods: [huawei]}", "line 1: reboot.methods: lists `huawei`; set providers.huawei.region too"),
        (
            "reboot: {huawei: {endpoint: ecs.example}}",
            "line 1: reboot.huawei.endpoint: is not a URL; write one like `https://host:port/path`",
        ),
        (
            "faults: {NodeUnreachable: {restartAfter: 1m}}",
            "line 1: faults.NodeUnreachable.restartAfter: nothing can be restarted on a silent node; remove it",
        ),
        ("probes: {failures: 1}", "line 1: probes.failures: one failed probe is never a fault; write 2 or more"),
        (
            "faults:\n  KubeletProblm: {}",
            "line 2: faults.KubeletProblm: is not a built-in fault; did you mean `KubeletProblem`?",
        ),
        (
            "faults: {A: {aliases: [diskreadonly]}}",
            "line 1: faults.A.aliases: `diskreadonly` already means ReadonlyFilesystemProblem; remove it",
        ),
        (
            "faults:\n  CRIProblem:\n    rebootAfter: 10s",
            "line 3: faults.CRIProblem.rebootAfter: is 10s, below restartAfter (50s); raise it, or lower restartAfter or make it `never`",
        ),
        (
            "pools:\n  a:\n    drain:\n      minTimeout: 1h",
            "line 4: pools.a.drain.minTimeout: is 1h0m0s, above drain.maxTimeout (30m0s); lower it or raise that",
        ),
        (
            "reboot:\n  windows:\n  - zone: Mars",
            "line 3: reboot.windows.0.zone: `Mars` is not a time zone; write one like `Europe/Berlin`",
        ),
    ] {
        assert_eq!(Policy::parse(text.as_bytes()).unwrap_err(), want);
    }
    for (text, line) in [
        ("dryRun: true\ndryRun: false", "line 2: "),
        ("reboot:\n\tenabled: true", "line 2: "),
        ("{}\n---\n{}", "line "),
    ] {
        let error = Policy::parse(text.as_bytes()).unwrap_err();
        assert!(error.starts_with(line), "{error}");
    }
}

#[test]
fn utf_16_is_read_in_either_byte_order_and_broken_text_is_refused() {
    let text = "\u{feff}reboot: {cooldown: 1h} # 池 \u{fffd}\n";
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let file: Vec<_> = text.encode_utf16().flat_map(to_bytes).collect();
        assert_eq!(Policy::parse(&file), Ok(parse(text)));
        assert_eq!(Policy::parse(&[&file[..], b"\n"].concat()), Ok(parse(text)));
    }
    for broken in [&b"# caf\xe9"[..], b"# caf\xe9\n", b"\xff\xfe#\0\0\xd8", b"\xff\xfe#\0\0\xd8\n"] {
        let refusal = Policy::parse(broken).unwrap_err().to_string();
        assert!(refusal.contains("the file is not text; save it as UTF-8"), "{refusal}");
    }
}

#[test]
fn selectors_match_in_each_of_their_forms() {
    let labels = Labels::from([("app".into(), "db".into()), ("example.com/tier".into(), "1".into())]);
    let selector = |text: &str| serde_saphyr::from_str::<Selector>(text);
    for (text, matches) in [
        ("app=db", true),
        ("app == db, example.com/tier", true),
        ("app!=db", false),
        ("app in (web, db)", true),
        ("app notin (db)", false),
        ("'!app'", false),
        ("main", false),
        ("'!main'", true),
        ("main!=db", true),
        ("main notin (db)", true),
        ("main in (db)", false),
        ("main=", false),
        ("{example.com/tier: 1}", true),
        ("{matchLabels: {app: db}, matchExpressions: [{key: gpu, operator: Exists}]}", false),
    ] {
        assert_eq!(selector(text).unwrap().matches(&labels), matches, "{text}");
    }
    for text in ["''", "{}", "app db", "app in db", "[app]", "app=池", "äpp"] {
        assert!(selector(text).is_err(), "{text}");
    }
}

#[test]
fn a_window_past_midnight_belongs_to_the_day_on_which_it_opens() {
    let policy = parse("reboot: {windows: [{days: [Sat, sunday], from: 22:00, to: '06:00:00', zone: Asia/Shanghai}]}");
    let next = |now: &str| policy.base.reboot.windows[0].next_open(now.parse().unwrap());
    for (now, opens) in [
        ("2026-12-26T05:00+08:00", "2026-12-26T22:00+08:00"),
        ("2026-12-28T05:59+08:00", "2026-12-28T05:59+08:00"),
        ("2026-12-28T06:00+08:00", "2027-01-02T22:00+08:00"),
    ] {
        assert_eq!(next(now), opens.parse().ok(), "{now}");
    }
}

#[test]
fn an_edit_counts_only_once_it_has_settled() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "dryRun: true").unwrap();
    let (mut watched, _) = Watched::open(file.path()).unwrap();
    let mut after = |text: &str| {
        std::fs::write(&file, text).unwrap();
        watched.edited().map(|edit| edit.map(|policy| policy.base.dry_run).ok())
    };
    let seen = ["", "dryRun: true", "dryRun: true", "dryRun: 3", "dryRun: 3", "dryRun: 3", "{}", "{}"].map(&mut after);
    assert_eq!(seen, [None, None, None, None, Some(None), None, None, Some(Some(false))]);
}

#[test]
fn the_outline_hides_urls_and_is_still_the_same_policy() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for text in
        ["", "pools: {a: {reboot: {enabled: true, methods: [webhook], webhook: {url: 'https://bmc/?key=k3y'}}}}"]
    {
        std::fs::write(&file, text).unwrap();
        let outline = Watched::open(file.path()).unwrap().0.outline();
        assert_eq!(parse(&outline), parse(&text.replace("https://bmc/?key=k3y", "http://hidden.invalid")));
    }
}

#[test]
fn an_exact_pool_name_wins_and_then_the_longest_pattern() {
    let pools = "pools: {'*': {startupGrace: 1s}, 'batch-*': {startupGrace: 2s}, 'batch-gpu-?': {startupGrace: 3s}, batch-1: {}}";
    let policy = Policy::parse(format!("startupGrace: 4s\n{pools}").as_bytes()).unwrap();
    let grace = ["web", "batch-2", "batch-gpu-a", "batch-gpu-ab", "batch-1"]
        .map(|pool| policy.pool(pool).startup_grace.to_string());
    assert_eq!(grace, ["1s", "2s", "3s", "2s", "4s"]);
}

#[test]
fn a_policy_that_has_its_own_use_for_aks_name_of_the_runtime_keeps_it() {
    for (policy, fault) in [
        ("", "CRIProblem"),
        ("faults: {ContainerRuntimeProblem: {}}", "ContainerRuntimeProblem"),
        ("faults: {Runtime: {aliases: [ContainerRuntimeProblem]}}", "Runtime"),
    ] {
        let policy = Policy::parse(policy.as_bytes()).unwrap();
        assert_eq!(*policy.base.fault_called("containerruntimeproblem").unwrap().0, fault);
    }
}

#[test]
fn a_condition_or_a_prometheus_that_cannot_be_meant_is_refused() {
    let listing = |condition| format!("faults: {{Own: {{conditions: [{condition}]}}}}");
    for (policy, error) in [
        (listing("{type: StorageReady}"), "StorageReady is True on a healthy node"),
        (listing("{status: False}"), "has no `type`"),
        (listing("{type: A, status: Flase}"), "`Flase` is not a status"),
        (listing("{type: A, reason: 'a)|(b'}"), "is not a regular expression"),
        (listing("{type: A, reasons: b}"), "did you mean `reason`?"),
        ("faults: {Own: {unreachable: true, restartAfter: 1m}}".into(), "nothing can be restarted"),
        ("faults: {NodeUnreachable: {unreachable: false}}".into(), "cannot be false"),
        ("alerts: {prometheus: {tenant: a}}".into(), "has no `url`"),
        ("alerts: {prometheus: {url: 'prometheus:9090'}}".into(), "is not a URL"),
        ("alerts: {prometheus: {url: 'http://p', matchLabels: {'a}': b}}}".into(), "is not a label's name"),
    ] {
        let got = Policy::parse(policy.as_bytes()).unwrap_err();
        assert!(got.contains(error), "{policy}: {got}");
    }
}

#[test]
fn a_clouds_settings_may_stand_under_reboot_or_under_providers_and_a_pools_own_win() {
    let file = "
        reboot: {aws: {region: old, endpoint: 'http://old.test'}}
        providers: {aws: {region: new}}
        pools: {a: {reboot: {aws: {region: own}}}, b: {}}";
    let policy = Policy::parse(file.as_bytes()).unwrap();
    let settings = ["a", "b", "other"].map(|pool| &policy.pool(pool).providers.aws);
    assert_eq!(settings.map(|aws| aws.region.as_str()), ["own", "new", "new"]);
    assert!(settings.iter().all(|aws| aws.endpoint == "http://old.test"));
}
