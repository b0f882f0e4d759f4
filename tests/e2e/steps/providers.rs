//! Puts each provider through the conformance suite, on the most independent stand-in that there is for it.

use std::fs;

use axum::{Router, http::StatusCode};
use serde_json::json;
use testkit::{
    Lab,
    net::{self, Port},
    process::{Process, run, tool},
    proxy::Proxy,
    wait::wait_until,
};

use super::{
    conformance::{self, POOLS, Route, Subject},
    front::{Backend, Front},
    orders::Order,
};
use crate::cloud::{
    ec2::{Ec2, element},
    ecs::{Ecs, Server},
    huawei,
};

fn order_by<const N: usize>(request: &str, signs: [(&str, Order); N]) -> Option<Order> {
    let found = signs.into_iter().find(|(sign, _)| request.contains(sign) && !request.contains("DryRun"));
    found.map(|(_, order)| order)
}

#[tokio::test]
async fn a_webhook_replaces_a_machine() {
    let mut lab = Lab::start(json!({})).await;
    let (service, _server) = net::serve(Router::new().fallback(async || StatusCode::ACCEPTED)).await;
    let url = format!("http://{service}");
    let backend = Backend {
        url,
        order_of: |_| Some(Order::Replace),
        throttled: "",
        error: str::to_owned,
        finish: Box::new(|_| {}),
    };
    let (front, token_file) = (Front::start(&lab, backend).await, lab.cluster.dir().join("replace-token"));
    fs::write(&token_file, "the-services-token").unwrap();
    let mut nodes = Vec::new();
    for pool in &POOLS[..5] {
        lab.fleet.add(pool, pool).await;
        nodes.push((pool.to_string(), format!("lab://{pool}")));
    }
    let policy = json!({"replace": {"webhook": {"url": front.url, "tokenFile": token_file}}});
    let subject = Subject { step: "replace", method: "webhook", policy, nodes, secrets: &["the-services-token"] };
    conformance::run(&mut lab, Route::Through(&front), subject).await;
}

#[tokio::test]
async fn redfish_power_cycles_a_machine_on_sushy() {
    let mut lab = Lab::start(json!({})).await;
    let (dir, port, mut nodes) = (lab.cluster.dir().to_owned(), Port::reserve(), Vec::new());
    for pool in POOLS {
        let own = lab.fleet.add(pool, pool).await.system_uuid();
        let id = if pool == "wrong" { net::random_id() } else { own };
        nodes.push((pool.to_owned(), [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-")));
    }
    let systems = nodes.iter().map(|(node, id)| json!({"uuid": id, "name": node, "power_state": "On", "nics": []}));
    let settings = format!(
        "SUSHY_EMULATOR_STATE_DIR = {}\nSUSHY_EMULATOR_FAKE_SYSTEMS = {}\n",
        json!(dir.join("sushy")),
        json!(Vec::from_iter(systems))
    );
    for (name, content) in
        [("sushy.conf", settings.as_str()), ("username", "operator"), ("password", "the-bmcs-password\n")]
    {
        fs::write(dir.join(name), content).unwrap();
    }
    let mut command = tool("sushy-emulator");
    command
        .args(["--fake", "-i", "127.0.0.1", "-p", &port.addr.port().to_string(), "--config"])
        .arg(dir.join("sushy.conf"));
    let mut sushy = Process::spawn(&mut command, dir.join("sushy.log"));
    sushy.wait_ready(async || net::fetch(&format!("{}/redfish/v1/Systems", port.url())).await.is_some()).await;

    let backend = Backend {
        url: port.url(),
        order_of: |request| order_by(request, [(r#""ForceOff""#, Order::PowerOff), (r#""On""#, Order::PowerOn)]),
        throttled: "",
        error: |message| json!({"error": {"message": message}}).to_string(),
        finish: Box::new(|_| {}),
    };
    let front = Front::start(&lab, backend).await;
    let addresses: serde_json::Value = POOLS.into_iter().map(|node| (node, front.url.as_str())).collect();
    let policy =
        json!({"powerCycle": {"fence": true}, "providers": {"redfish": {"nodes": addresses, "credentialsDir": dir}}});
    // The second is the first with its user name, as Basic authentication encodes them.
    let secrets = &["the-bmcs-password", "b3BlcmF0b3I6dGhlLWJtY3MtcGFzc3dvcmQ"];
    conformance::run(
        &mut lab,
        Route::Through(&front),
        Subject { step: "powerCycle", method: "redfish", policy, nodes, secrets },
    )
    .await;
    lab.wait_events("slow", &["PowerCycleOrdered", "PoweredOff", "Fenced", "Rebooted"]).await;
}

/// Puts the instance in a new Auto Scaling group.
async fn add_to_a_group(ec2: &Ec2, instance: &str) {
    let group = [
        ("Action", "CreateAutoScalingGroup"),
        ("AutoScalingGroupName", instance),
        ("LaunchConfigurationName", "nodes"),
        ("AvailabilityZones.member.1", "eu-west-1a"),
        ("MinSize", "0"),
        ("MaxSize", "2"),
    ];
    ec2.ask("autoscaling", &group).await;
    let attach =
        [("Action", "AttachInstances"), ("AutoScalingGroupName", instance), ("InstanceIds.member.1", instance)];
    ec2.ask("autoscaling", &attach).await;
}

async fn on_aws(step: &str) {
    let mut lab = Lab::start(json!({})).await;
    let (ec2, mut nodes) = (Ec2::start(lab.cluster.dir()).await, Vec::new());
    let image = [("ImageId", "ami-12c6146b"), ("InstanceType", "t3.micro")];
    let settings = [("Action", "CreateLaunchConfiguration"), ("LaunchConfigurationName", "nodes"), image[0], image[1]];
    ec2.ask("autoscaling", &settings).await;
    for pool in POOLS.into_iter().chain(["misplaced"]) {
        let id = ec2.run_instance(false).await;
        if (step == "replace") != (pool == "misplaced") {
            add_to_a_group(&ec2, &id).await;
        }
        let described = ec2.ask("ec2", &[("Action", "DescribeInstances"), ("InstanceId.1", &id)]).await;
        let node = if pool == "wrong" { pool.into() } else { element(&described, "privateDnsName") };
        lab.fleet.add_instance(&node, pool, &format!("aws:///eu-west-1a/{id}")).await;
        nodes.push((node, id));
    }
    let (misplaced, _) = nodes.pop().unwrap();
    let permissions = [
        "ec2:DescribeInstances",
        "ec2:StopInstances",
        "ec2:StartInstances",
        "autoscaling:DescribeAutoScalingInstances",
        "autoscaling:DescribeAutoScalingGroups",
        "autoscaling:TerminateInstanceInAutoScalingGroup",
    ];
    let [access, secret] = ec2.user("mender", &permissions).await;
    ec2.enforce().await;
    lab.controller.env.extend([("AWS_ACCESS_KEY_ID", access.clone()), ("AWS_SECRET_ACCESS_KEY", secret.clone())]);

    let backend = Backend {
        url: ec2.url.clone(),
        order_of: |request| {
            order_by(
                request,
                [("=StopInst", Order::PowerOff), ("=StartInst", Order::PowerOn), ("=Terminate", Order::Replace)],
            )
        },
        throttled: "<Error><Code>Throttling</Code></Error>",
        error: |message| format!("<Error><Code>Other</Code><Message>{message}</Message></Error>"),
        finish: Box::new(|_| {}),
    };
    let front = Front::start(&lab, backend).await;
    let policy = json!({"providers": {"aws": {"endpoint": front.url, "autoScalingEndpoint": front.url}}});
    let _proxy = conformance::run(
        &mut lab,
        Route::Through(&front),
        Subject { step, method: "aws", policy, nodes, secrets: &[&access, &secret] },
    )
    .await;

    lab.nodemend(&format!("request {step} {misplaced}")).await;
    let why = if step == "replace" { "is in no Auto Scaling group" } else { "would terminate the instance" };
    let explain = format!("explain {misplaced}");
    wait_until(why, async || lab.nodemend(&explain).await.contains(why)).await;
}

#[tokio::test]
async fn aws_stops_and_starts_an_instance_on_moto() {
    on_aws("powerCycle").await;
}

#[tokio::test]
async fn aws_replaces_an_instance_through_its_group_on_moto() {
    on_aws("replace").await;
}

async fn on_huawei(step: &str) -> (Lab, Ecs, Front, Proxy) {
    let (mut lab, ecs, mut nodes) = (Lab::start(json!({})).await, Ecs::start(huawei::KEYS).await, Vec::new());
    huawei::mount(&lab.cluster.dir().join("keys"), huawei::KEYS);
    for (index, pool) in POOLS.into_iter().enumerate() {
        let (node, node_id, server_id) = (format!("10.0.0.{index}"), huawei::uuid(), huawei::uuid());
        lab.fleet.add_instance(&node, pool, &node_id).await;
        let address = if pool == "wrong" { "10.0.0.99".into() } else { node.clone() };
        let status = json!({"phase": "Active", "serverId": server_id, "privateIP": address});
        let mut account = ecs.account();
        account.nodes.insert(
            node_id.clone(),
            json!({"metadata": {"ownerReferences": {"nodepoolID": "pool"}}, "status": status}),
        );
        account.servers.insert(server_id.clone(), Server { status: "ACTIVE", address, ..Server::default() });
        nodes.push((node, if step == "powerCycle" { server_id } else { node_id }));
    }
    let (account, is_deleted) = (ecs.account.clone(), step == "replace");
    let finish = move |id: &str| {
        let nodes = &mut account.lock().unwrap().nodes;
        if let Some(mut node) = nodes.remove(id).filter(|_| !is_deleted) {
            node["status"]["phase"] = json!("Active");
            nodes.insert(id.into(), node);
        }
    };
    let backend = Backend {
        url: ecs.url.clone(),
        order_of: |request| {
            let replace = ("?nodepoolScaleDown=NoScaleDown", Order::Replace);
            order_by(
                request,
                [("os-stop", Order::PowerOff), ("os-start", Order::PowerOn), ("/reset", Order::Reset), replace],
            )
        },
        throttled: r#"{"error_code": "APIGW.0308"}"#,
        error: |message| json!({"error_code": "CCE.01403001", "error_msg": message}).to_string(),
        finish: Box::new(finish),
    };
    let front = Front::start(&lab, backend).await;
    let policy = json!({"providers": {"huawei": {
        "projectId": "project", "clusterId": "cluster", "endpoint": front.url, "cceEndpoint": front.url,
        "credentialsDir": lab.cluster.dir().join("keys"),
    }}});
    let proxy = conformance::run(
        &mut lab,
        Route::Through(&front),
        Subject { step, method: "huawei", policy, nodes, secrets: &huawei::KEYS },
    )
    .await;
    assert_eq!(ecs.account().unverified, 0);
    (lab, ecs, front, proxy)
}

#[tokio::test]
async fn huawei_power_cycles_an_instance() {
    on_huawei("powerCycle").await;
}

#[tokio::test]
async fn huawei_replaces_a_node() {
    on_huawei("replace").await;
}

#[tokio::test]
async fn huawei_resets_a_node_and_doctor_checks_that_without_an_order_and_sees_cces_own_healing() {
    let (lab, ecs, front, _proxy) = on_huawei("reset").await;
    ecs.account().heals_itself = true;
    let printed = String::from_utf8(run(lab.command("doctor"), "").await.stdout).unwrap();
    for want in ["reset by huawei", "which could be reset", "CCE's self-healing", "it is on in pool slow"] {
        assert!(printed.contains(want), "{printed}");
    }
    assert_eq!(front.orders.count("10.0.0.0"), 1);
}
