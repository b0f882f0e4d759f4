//! moto, checking signatures and permissions, behind a relay that reboots the emulated machine when moto accepts.

use std::{
    collections::{BTreeMap, VecDeque},
    path::Path,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode},
};
use serde_json::json;
use testkit::{
    machine::Machine,
    net::{self, Port, Task},
    process::{Process, tool},
};

use super::Canned;

/// By instance: its machine, and the answers to its next reboot requests.
type Instances = Arc<Mutex<BTreeMap<String, (Machine, VecDeque<Canned>)>>>;

pub struct Ec2 {
    pub url: String,
    pub instances: Instances,
    moto: Port,
    _servers: (Process, Task),
}

pub fn element(xml: &str, name: &str) -> String {
    let pattern = regex::Regex::new(&format!("<{name}>([^<]*)")).unwrap();
    pattern.captures(xml).unwrap_or_else(|| panic!("no {name} in {xml}"))[1].into()
}

impl Ec2 {
    pub async fn start(dir: &Path) -> Self {
        let (moto, instances) = (Port::reserve(), Instances::default());
        let mut command = tool("moto_server");
        command.args(["-H", "127.0.0.1", "-p", &moto.addr.port().to_string()]).env("AWS_EC2_METADATA_DISABLED", "true");
        let mut process = Process::spawn(&mut command, dir.join("moto.log"));
        process.wait_ready(async || net::fetch(&format!("{}/moto-api/", moto.url())).await.is_some()).await;
        let (addr, relay) = net::serve(Router::new().fallback(relay).with_state((moto.url(), instances.clone()))).await;
        Self { url: format!("http://{addr}"), instances, moto, _servers: (process, relay) }
    }

    /// Unsigned, so it works only before [`Self::enforce`].
    pub async fn ask(&self, service: &str, form: &[(&str, &str)]) -> String {
        let mut url = reqwest::Url::parse(&self.moto.url()).unwrap();
        let body = url.query_pairs_mut().extend_pairs(form).finish().query().unwrap().to_owned();
        let scope = format!("AWS4-HMAC-SHA256 Credential=a/20260101/eu-west-1/{service}/aws4_request, Signature=0");
        let request = net::client(vec![]).post(self.moto.url()).header("authorization", scope).body(body);
        let reply = request.header("content-type", "application/x-www-form-urlencoded").send().await.unwrap();
        reply.error_for_status().unwrap().text().await.unwrap()
    }

    pub async fn run_instance(&self, terminated: bool) -> String {
        let form = [("Action", "RunInstances"), ("ImageId", "ami-12c6146b"), ("MinCount", "1"), ("MaxCount", "1")];
        let id = element(&self.ask("ec2", &form).await, "instanceId");
        if terminated {
            self.ask("ec2", &[("Action", "TerminateInstances"), ("InstanceId.1", &id)]).await;
        }
        id
    }

    /// Returns the user's access key and secret key.
    pub async fn user(&self, name: &str, actions: &[&str]) -> [String; 2] {
        let policy =
            json!({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": actions, "Resource": "*"}]});
        let (user, policy) = (("UserName", name), policy.to_string());
        self.ask("iam", &[("Action", "CreateUser"), user]).await;
        self.ask("iam", &[("Action", "PutUserPolicy"), user, ("PolicyName", name), ("PolicyDocument", &policy)]).await;
        let keys = self.ask("iam", &[("Action", "CreateAccessKey"), user]).await;
        ["AccessKeyId", "SecretAccessKey"].map(|name| element(&keys, name))
    }

    /// From now on, every request must be signed by a user who may make it.
    pub async fn enforce(&self) {
        let request = net::client(vec![]).post(format!("{}/moto-api/reset-auth", self.moto.url())).body("0");
        request.send().await.unwrap().error_for_status().unwrap();
    }
}

async fn relay(
    State((moto, instances)): State<(String, Instances)>,
    headers: HeaderMap,
    body: String,
) -> (StatusCode, String) {
    let rebooted = body.strip_prefix("Action=RebootInstances&").and_then(|rest| rest.split("InstanceId.1=").nth(1));
    let instance = rebooted.and_then(|id| {
        instances.lock().unwrap().get_mut(id).map(|(machine, canned)| (machine.clone(), canned.pop_front()))
    });
    if let Some((_, Some((status, reply)))) = instance {
        return (StatusCode::from_u16(status).unwrap(), reply.into());
    }
    let reply = net::client(vec![]).post(moto).headers(headers).body(body).send().await.unwrap();
    if let Some((machine, _)) = instance.filter(|_| reply.status().is_success()) {
        machine.reboot();
    }
    (reply.status(), reply.text().await.unwrap())
}
