//! A mock of Huawei Cloud's ECS and CCE APIs. It checks each signature with code of its own.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::IntoResponse,
};
use ring::{digest, hmac};
use serde_json::{Value, json};
use testkit::{
    machine::Machine,
    net::{self, Task},
};

use super::Canned;

#[derive(Default)]
pub struct Server {
    pub machine: Option<Machine>,
    pub status: &'static str,
    pub address: String,
    /// The answers to its next reboot requests.
    pub canned: VecDeque<Canned>,
    pub job_fails: bool,
    /// A soft reboot is accepted, and never happens.
    pub hangs: bool,
    /// The type of each reboot request.
    pub asked: Vec<String>,
}

#[derive(Default)]
pub struct Account {
    /// Access key, secret key and security token.
    pub keys: [&'static str; 3],
    /// These still sign a read, which may have been on its way when they were replaced. They sign no reboot.
    old_keys: Option<[&'static str; 3]>,
    /// By ECS ID.
    pub servers: BTreeMap<String, Server>,
    /// By CCE's node ID.
    pub nodes: BTreeMap<String, Value>,
    /// Whether CCE's own self-healing is on in every pool.
    pub heals_itself: bool,
    pub unverified: usize,
    requests: usize,
}

pub struct Ecs {
    pub url: String,
    pub account: Arc<Mutex<Account>>,
    _server: Task,
}

impl Ecs {
    pub async fn start(keys: [&'static str; 3]) -> Self {
        let account = Arc::new(Mutex::new(Account { keys, ..Account::default() }));
        let (addr, _server) = net::serve(Router::new().fallback(serve).with_state(account.clone())).await;
        Self { url: format!("http://{addr}"), account, _server }
    }

    pub fn rotate_keys(&self, keys: [&'static str; 3]) {
        let mut account = self.account();
        account.old_keys = Some(account.keys);
        account.keys = keys;
    }

    pub fn account(&self) -> MutexGuard<'_, Account> {
        self.account.lock().unwrap()
    }
}

fn is_signed([access, secret, token]: [&str; 3], method: &Method, uri: &Uri, headers: &HeaderMap, body: &str) -> bool {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let sha256 = |text: &str| hex(digest::digest(&digest::SHA256, text.as_bytes()).as_ref());
    let header = |name: &str| headers.get(name).map_or("", |value| value.to_str().unwrap());
    let mut names = vec!["host", "x-project-id", "x-sdk-date"];
    names.extend((!token.is_empty()).then_some("x-security-token"));
    let block: String = names.iter().map(|name| format!("{name}:{}\n", header(name))).collect();
    let (date, names) = (header("x-sdk-date"), names.join(";"));
    let request =
        [method.as_str(), &format!("{}/", uri.path()), uri.query().unwrap_or_default(), &block, &names, &sha256(body)]
            .join("\n");
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    let signature = hex(hmac::sign(&key, format!("SDK-HMAC-SHA256\n{date}\n{}", sha256(&request)).as_bytes()).as_ref());
    let sent = jiff::Timestamp::strptime("%Y%m%dT%H%M%SZ%z", format!("{date}+0000"));
    header("authorization") == format!("SDK-HMAC-SHA256 Access={access}, SignedHeaders={names}, Signature={signature}")
        && (header("x-security-token"), header("x-project-id")) == (token, "project")
        && sent.is_ok_and(|sent| sent.duration_until(jiff::Timestamp::now()).as_mins().abs() < 15)
}

async fn serve(
    State(account): State<Arc<Mutex<Account>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> impl IntoResponse {
    let account = &mut *account.lock().unwrap();
    account.requests += 1;
    let signed_with = |keys| is_signed(keys, &method, &uri, &headers, &body);
    let is_allowed = signed_with(account.keys) || method == Method::GET && account.old_keys.is_some_and(signed_with);
    let (status, reply) = if is_allowed {
        let code = if uri.path().starts_with("/api/") { "CCE.01404001" } else { "Ecs.0114" };
        let missing = || (404, json!({"error": {"code": code, "message": "not found"}}).to_string());
        answer(account, &method, uri.path(), &body).unwrap_or_else(missing)
    } else {
        account.unverified += 1;
        // Like the real gateway, it repeats what it was sent.
        let echo = format!("{:?} {:?}", headers.get("x-security-token"), headers["authorization"]);
        (401, json!({"error_code": "APIG.0301", "error_msg": echo}).to_string())
    };
    (StatusCode::from_u16(status).unwrap(), [("x-request-id", format!("request-{}", account.requests))], reply)
}

fn answer(account: &mut Account, method: &Method, path: &str, body: &str) -> Option<(u16, String)> {
    let reply = match path.split('/').skip(1).collect::<Vec<_>>()[..] {
        ["api", "v3", "projects", "project", ref rest @ ..] => answer_for_cce(account, method, rest, body)?,
        ["v1", "project", "cloudservers", "action"] => {
            let order = serde_json::from_str::<Value>(body).unwrap();
            for (key, status) in [("os-stop", "SHUTOFF"), ("os-start", "ACTIVE")] {
                if let Some(id) = order[key]["servers"][0]["id"].as_str() {
                    account.servers.get_mut(id)?.status = status;
                    return Some((200, json!({"job_id": id}).to_string()));
                }
            }
            let reboot = &order["reboot"];
            let (id, kind) = (reboot["servers"][0]["id"].as_str()?, reboot["type"].as_str()?);
            let server = account.servers.get_mut(id)?;
            server.asked.push(kind.into());
            if let Some((status, reply)) = server.canned.pop_front() {
                return Some((status, reply.into()));
            }
            if !server.job_fails && (kind == "HARD" || !server.hangs) {
                server.machine.as_ref()?.reboot();
            }
            json!({"job_id": id})
        }
        ["v1", "project", "cloudservers", id] => {
            let server = account.servers.get(id)?;
            json!({"server": {"status": server.status, "addresses": {"vpc": [{"addr": server.address}]}}})
        }
        ["v1", "project", "jobs", id] if account.servers.get(id)?.job_fails => {
            let part = json!({"error_code": "Ecs.0021", "fail_reason": "the host is down"});
            json!({"status": "FAIL", "error_code": null, "fail_reason": null, "entities": {"sub_jobs": [part]}})
        }
        ["v1", "project", "jobs", _] => json!({"status": "SUCCESS"}),
        _ => return None,
    };
    Some((200, reply.to_string()))
}

/// A job has the ID of its node, and succeeds once the test has set the node's phase back to `Active`.
fn answer_for_cce(account: &mut Account, method: &Method, path: &[&str], body: &str) -> Option<Value> {
    Some(match *path {
        ["clusters", "cluster", "nodes", "reset"] => {
            let id = serde_json::from_str::<Value>(body).unwrap()["nodeList"][0]["nodeID"].take();
            account.nodes.get_mut(id.as_str()?)?["status"]["phase"] = json!("Installing");
            json!({"jobid": id})
        }
        ["clusters", "cluster", "nodes", id] if method == Method::DELETE => {
            account.nodes.get_mut(id)?["status"]["phase"] = json!("Deleting");
            json!({"status": {"jobID": id}})
        }
        ["clusters", "cluster", "nodes", id] => account.nodes.get(id)?.clone(),
        ["clusters", "cluster", "nodepools", _] => json!({"spec": {"repairPolicy": {"enable": account.heals_itself}}}),
        ["jobs", id] => {
            let is_done = account.nodes.get(id).is_none_or(|node| node["status"]["phase"] == "Active");
            json!({"status": {"phase": if is_done { "Success" } else { "Running" }}})
        }
        _ => return None,
    })
}
