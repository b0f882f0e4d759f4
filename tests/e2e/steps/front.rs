//! Stands between the controller and a provider. It counts the orders, makes trouble, and moves the emulated machines.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri},
};
use testkit::{
    Lab,
    api::Api,
    fleet::Machines,
    net::{self, Task},
};

const SLOW: Duration = Duration::from_secs(30);

/// What happens to a node's first order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    None,
    Throttled,
    /// It is carried out, and answered with an error.
    ReplyLost,
    /// The machine changes only after a request with no answer would have been sent again.
    Slow,
    Refused,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    PowerOff,
    PowerOn,
    Reset,
    Replace,
}

pub struct Known {
    /// What the provider calls the machine.
    pub id: String,
    pub trouble: Trouble,
    /// How many orders have got through to the provider, other than to switch it on.
    pub orders: usize,
}

pub struct Backend {
    pub url: String,
    /// Tells an order from a read, by its method, path and body in one text.
    pub order_of: fn(&str) -> Option<Order>,
    /// The body of its answer when it throttles.
    pub throttled: &'static str,
    /// Makes the body of an error from its message.
    pub error: fn(&str) -> String,
    /// Is told a machine's ID once its operation is over.
    pub finish: Box<dyn Fn(&str) + Send + Sync>,
}

pub struct Shared {
    backend: Backend,
    api: Api,
    machines: Machines,
    /// By the name of the node.
    pub nodes: Mutex<BTreeMap<String, Known>>,
}

pub struct Front {
    pub url: String,
    pub shared: Arc<Shared>,
    _server: Task,
}

impl Front {
    pub async fn start(lab: &Lab, backend: Backend) -> Self {
        let (api, machines) = (lab.cluster.api.clone(), lab.fleet.machines.clone());
        let shared = Arc::new(Shared { backend, api, machines, nodes: Mutex::default() });
        let (addr, _server) = net::serve(Router::new().fallback(relay).with_state(shared.clone())).await;
        Self { url: format!("http://{addr}"), shared, _server }
    }

    pub fn orders(&self, node: &str) -> usize {
        self.shared.nodes.lock().unwrap()[node].orders
    }
}

async fn relay(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> (StatusCode, String) {
    let (backend, request) = (&shared.backend, format!("{method} {uri} {body}"));
    // A server may repeat the credentials that it was sent.
    let error = (backend.error)(
        &format!("{:?}", [headers.get("authorization"), headers.get("x-security-token")]).replace('"', ""),
    );
    let order = (backend.order_of)(&request).map(|order| {
        let mut nodes = shared.nodes.lock().unwrap();
        let (node, known) = nodes.iter_mut().find(|(_, known)| request.contains(&known.id)).expect("a known machine");
        let trouble = std::mem::replace(&mut known.trouble, Trouble::None);
        known.orders +=
            usize::from(order != Order::PowerOn && ![Trouble::Throttled, Trouble::Refused].contains(&trouble));
        (order, node.clone(), known.id.clone(), trouble)
    });
    match order.as_ref().map(|(.., trouble)| trouble) {
        Some(Trouble::Throttled) => return (StatusCode::TOO_MANY_REQUESTS, backend.throttled.into()),
        Some(Trouble::Refused) => return (StatusCode::FORBIDDEN, error),
        _ => {}
    }
    let forward = net::client(vec![]).request(method, format!("{}{uri}", backend.url)).headers(headers).body(body);
    let reply = forward.send().await.unwrap();
    let reply = (reply.status(), reply.text().await.unwrap());
    let Some((order, node, id, trouble)) = order.filter(|_| reply.0.is_success()) else { return reply };
    // Only a reset leaves no trace once it is over, and no real one is over before its provider is asked.
    let is_slow = trouble == Trouble::Slow || trouble == Trouble::ReplyLost && order == Order::Reset;
    tokio::spawn(carry_out(shared.clone(), order, node, id, is_slow));
    if trouble == Trouble::ReplyLost { (StatusCode::BAD_GATEWAY, error) } else { reply }
}

async fn carry_out(shared: Arc<Shared>, order: Order, node: String, id: String, is_slow: bool) {
    let machine = shared.machines.get(&node).expect("the machine has had no other order");
    if order != Order::PowerOn {
        machine.power_off();
    }
    if is_slow {
        tokio::time::sleep(SLOW).await;
    }
    match order {
        Order::PowerOff => {}
        Order::PowerOn | Order::Reset => machine.power_on(),
        Order::Replace => shared.machines.replace(&shared.api, &node).await,
    }
    (shared.backend.finish)(&id);
}
