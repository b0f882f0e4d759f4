//! The far end of the `webhook` method. It takes each step on an emulated machine, once per `Idempotency-Key`.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use serde_json::Value;

use super::{
    api::{Api, text},
    fleet::{Fleet, Machines},
    net::{self, Task},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub key: Option<String>,
    pub authorization: Option<String>,
    pub body: Value,
}

/// A scripted answer. The two fields are free to disagree, as they do when a reply is lost.
#[derive(Clone, Copy)]
pub struct Reply {
    pub status: u16,
    pub reboots: bool,
}

#[derive(Default)]
struct Book {
    calls: Vec<Call>,
    script: VecDeque<Reply>,
    done: BTreeSet<String>,
}

pub struct Rebooter {
    pub url: String,
    pub token: String,
    book: Arc<Mutex<Book>>,
    _server: Task,
}

impl Rebooter {
    pub async fn start(fleet: &Fleet) -> Self {
        let book = Arc::<Mutex<Book>>::default();
        let routes = Router::new().route("/reboot", post(reboot)).with_state((
            book.clone(),
            fleet.machines.clone(),
            fleet.api.clone(),
        ));
        let (addr, _server) = net::serve(routes).await;
        Self { url: format!("http://{addr}/reboot"), token: net::random_id(), book, _server }
    }

    /// Sets the answers to the next calls. Later ones reboot and get a 202.
    pub fn script(&self, replies: impl IntoIterator<Item = Reply>) {
        self.book.lock().unwrap().script.extend(replies);
    }

    /// Says how many calls there have been, from any thread.
    pub fn counter(&self) -> impl Fn() -> usize + Send + use<> {
        let book = self.book.clone();
        move || book.lock().unwrap().calls.len()
    }

    /// How many requests have named the node, whatever their keys and answers.
    pub fn requests(&self, node: &str) -> usize {
        self.calls().iter().filter(|call| call.body["node"] == node).count()
    }

    pub fn calls(&self) -> Vec<Call> {
        self.book.lock().unwrap().calls.clone()
    }
}

async fn reboot(
    State((book, machines, api)): State<(Arc<Mutex<Book>>, Machines, Api)>,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> StatusCode {
    let header = |name| Some(headers.get(name)?.to_str().ok()?.to_owned());
    let key = header("idempotency-key");
    let (node, action) = (text(&body["node"]).to_owned(), body["action"].as_str().map(String::from));
    let machine = machines.get(&node);
    let mut book = book.lock().unwrap();
    book.calls.push(Call { key: key.clone(), authorization: header("authorization"), body });
    let Some(machine) = machine else {
        return StatusCode::NOT_FOUND;
    };
    let reply = book.script.pop_front().unwrap_or(Reply { status: 202, reboots: true });
    if reply.reboots && key.is_none_or(|key| book.done.insert(key)) {
        match action.as_deref() {
            Some("reset") => machine.reset(),
            Some("replace") => drop(tokio::spawn(async move { machines.replace(&api, &node).await })),
            _ => machine.reboot(),
        }
    }
    StatusCode::from_u16(reply.status).unwrap()
}
