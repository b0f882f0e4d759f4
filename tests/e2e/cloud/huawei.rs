use std::{fs, path::Path};

use serde_json::{Value, json};
use testkit::{
    Lab,
    api::{items, text},
    net,
    proxy::Fate,
};

use super::{
    Canned,
    ecs::{Ecs, Server},
};
use crate::READ_ONLY;

const VARIABLES: [&str; 3] = ["HUAWEICLOUD_SDK_AK", "HUAWEICLOUD_SDK_SK", "HUAWEICLOUD_SDK_SECURITY_TOKEN"];
pub const KEYS: [&str; 3] = ["FIRSTACCESSKEY", "first-secret-key", "first-security-token"];
const ROTATED: [&str; 3] = ["SECONDACCESSKEY", "second-secret-key", ""];

pub fn uuid() -> String {
    let id = net::random_id();
    [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-")
}

/// Updates a directory as the kubelet does a Secret's volume.
pub fn mount(dir: &Path, keys: [&str; 3]) {
    let version = dir.join(net::random_id());
    fs::create_dir_all(&version).unwrap();
    VARIABLES.iter().zip(keys).for_each(|(name, key)| fs::write(version.join(name), format!("{key}\n")).unwrap());
    std::os::unix::fs::symlink(version, dir.join("next")).unwrap();
    fs::rename(dir.join("next"), dir.join("..data")).unwrap();
}

/// The keys are in the lab's directory `keys`, once a test has put them there.
async fn start() -> (Lab, Ecs) {
    let (mut lab, ecs) = (Lab::start(json!({})).await, Ecs::start(KEYS).await);
    let huawei = json!({
        "projectId": "project", "clusterId": "cluster", "endpoint": ecs.url, "cceEndpoint": ecs.url,
        "credentialsDir": lab.cluster.dir().join("keys"),
    });
    lab.policy.change(json!({
        "reboot": {"methods": ["agent", "huawei"], "huawei": huawei},
        "limits": {"breaker": {"nodes": 100}, "concurrentReboots": 100},
    }));
    lab.set_env([]).await;
    (lab, ecs)
}

/// Adds a node of CCE's, in a pool of its own, and returns its ECS ID.
async fn add(lab: &Lab, ecs: &Ecs, node: &str, owner: Value, server: Server) -> String {
    let (node_id, id) = (uuid(), uuid());
    let machine = Some(lab.fleet.add_instance(node, node, &node_id).await);
    let mut account = ecs.account();
    account.nodes.insert(node_id, json!({"metadata": {"ownerReferences": owner}, "status": {"serverId": id}}));
    account.servers.insert(id.clone(), Server { machine, ..server });
    id
}

fn active(canned: &[Canned]) -> Server {
    Server { status: "ACTIVE", canned: canned.iter().copied().collect(), ..Server::default() }
}

#[tokio::test]
async fn a_cce_node_gets_a_soft_reboot_and_then_a_hard_one_with_keys_that_are_rotated_meanwhile() {
    let (mut lab, ecs) = start().await;
    mount(&lab.cluster.dir().join("keys"), KEYS);
    let throttled = (429, r#"{"error_code": "APIG.0308", "error_msg": "slow down"}"#);
    let id = add(&lab, &ecs, "worker", json!({}), Server { hangs: true, ..active(&[throttled]) }).await;
    lab.break_disk("worker").await;
    lab.wait_attempt("worker", "succeeded").await;
    ecs.rotate_keys(ROTATED);
    mount(&lab.cluster.dir().join("keys"), ROTATED);
    // Only now may the soft reboot run out of time.
    lab.policy.change(json!({"reboot": {"methodTimeout": "1s"}}));

    let repair = lab.finish_repair("worker", READ_ONLY).await;
    let [agent, soft, hard] = items(&repair["status"]["attempts"]) else { panic!("{repair:#}") };
    assert_eq!((&agent["outcome"], &soft["sends"], &hard["hard"]), (&json!("Skipped"), &json!(2), &json!(true)));
    for attempt in [soft, hard] {
        assert!(attempt["instance"] == id && text(&attempt["requestId"]).starts_with("request-"), "{attempt}");
    }
    assert_eq!(ecs.account().servers[&id].asked, ["SOFT", "SOFT", "HARD"]);
    assert_eq!((ecs.account().unverified, lab.machine("worker").reboots()), (0, 1));
}

#[tokio::test]
async fn after_a_crash_the_instance_is_looked_at_and_the_request_is_not_sent_again() {
    let (mut lab, ecs) = start().await;
    lab.set_env(VARIABLES.into_iter().zip(KEYS.map(String::from))).await;
    let (proxy, id) = (lab.insert_proxy().await, uuid());
    let machine = lab.fleet.add_instance("worker", "a", &format!("huaweicloud:///{id}")).await;
    machine.hold_boot();
    ecs.account().servers.insert(id.clone(), Server { machine: Some(machine.clone()), ..active(&[]) });
    proxy.set_rule(move |_| if machine.reboots() > 0 { Fate::Hold } else { Fate::Pass });
    lab.break_disk("worker").await;
    lab.wait_reboot("worker").await;
    lab.controller.kill();

    // The write that would have stored the reply stays held for good.
    lab.controller.kubeconfig.clone_from(&lab.cluster.kubeconfig);
    ecs.account().servers.get_mut(&id).unwrap().status = "REBOOT";
    lab.controller.start().await;
    assert_eq!(lab.wait_attempt("worker", "the instance is REBOOT").await["outcome"], "Accepted");
    lab.finish_repair("worker", READ_ONLY).await;
    assert_eq!(ecs.account().servers[&id].asked, ["SOFT"]);
}

#[tokio::test]
async fn each_failure_names_its_cause_and_no_key() {
    let (lab, ecs) = start().await;
    let keys = lab.cluster.dir().join("keys");
    let foreign = lab.fleet.add("foreign", "a").await;
    let hypernode = add(&lab, &ecs, "hypernode", json!({"hyperNodeID": "h"}), active(&[])).await;
    add(&lab, &ecs, "stopped", json!({}), Server { status: "SHUTOFF", ..active(&[]) }).await;
    lab.break_disk("stopped").await;
    lab.wait_no_method("stopped", "there are no keys").await;
    mount(&keys, [KEYS[0], "wrong-secret-key", KEYS[2]]);
    lab.wait_no_method("stopped", "the keys are wrong").await;
    mount(&keys, KEYS);

    let refusals = [
        (
            "forbidden",
            (403, r#"{"error": {"code": "Ecs.0003"}}"#),
            "lacks the permission ecs:cloudServers:reboot",
            "Refused",
        ),
        ("erring", (500, r#"{"error_code": "X"}"#), "an error of its own", "Unknown"),
        ("garbled", (200, "<html>"), "is not JSON", "Unknown"),
    ];
    let mut ids = Vec::new();
    for (node, canned, ..) in refusals {
        ids.push(add(&lab, &ecs, node, json!({}), active(&[canned])).await);
        lab.break_disk(node).await;
    }
    add(&lab, &ecs, "throttled", json!({}), active(&[(429, "{}"); 50])).await;
    let failing = add(&lab, &ecs, "failing", json!({}), Server { job_fails: true, ..active(&[]) }).await;
    for node in ["throttled", "failing", "hypernode", "foreign"] {
        lab.break_disk(node).await;
    }
    for (node, _, cause, outcome) in refusals {
        assert_eq!(lab.wait_attempt(node, cause).await["outcome"], outcome);
    }
    lab.wait_attempt("throttled", "being throttled").await;
    let failed = lab.wait_repair("failing", "Failed").await;
    assert!(text(&failed["status"]["message"]).ends_with("failed: Ecs.0021 the host is down)"), "{failed}");
    lab.wait_reason("hypernode", "Hypernode").await;
    lab.wait_no_method("stopped", "is SHUTOFF").await;

    lab.wait_no_method("foreign", "set the annotation nodemend.io/instance-id").await;
    let (unknown, named) = (uuid(), uuid());
    lab.name_instance("foreign", &unknown).await;
    lab.wait_no_method("foreign", "unknown in this region and project").await;
    ecs.account().servers.insert(named.clone(), Server { machine: Some(foreign), ..active(&[]) });
    lab.name_instance("foreign", &named).await;
    lab.finish_repair("foreign", READ_ONLY).await;

    let asked = |id: &String| ecs.account().servers[id].asked.join(" ");
    assert_eq!(
        ids.iter().chain([&failing, &hypernode]).map(asked).collect::<Vec<_>>(),
        ["SOFT", "SOFT", "SOFT", "SOFT HARD", ""]
    );
    lab.assert_kept_secret(&[KEYS[0], KEYS[1], KEYS[2], "wrong-secret-key"]).await;
}
