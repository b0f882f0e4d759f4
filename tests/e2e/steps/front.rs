//! Stands between the controller and a provider. It makes trouble, and moves the emulated machines.

use std::sync::Arc;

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

use super::orders::{Arrival, Order, Orders, SLOW, Trouble};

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

struct Shared {
    backend: Backend,
    api: Api,
    machines: Machines,
    orders: Orders,
}

pub struct Front {
    pub url: String,
    pub orders: Orders,
    _server: Task,
}

impl Front {
    pub async fn start(lab: &Lab, backend: Backend) -> Self {
        let (api, machines) = (lab.cluster.api.clone(), lab.fleet.machines.clone());
        let orders = Orders::default();
        let shared = Arc::new(Shared { backend, api, machines, orders: orders.clone() });
        let (addr, _server) = net::serve(Router::new().fallback(relay).with_state(shared)).await;
        Self { url: format!("http://{addr}"), orders, _server }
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
    let arrival = (backend.order_of)(&request).map(|order| shared.orders.note(order, &request));
    match arrival.as_ref().map(|arrival| arrival.trouble) {
        Some(Trouble::Throttled) => return (StatusCode::TOO_MANY_REQUESTS, backend.throttled.into()),
        Some(Trouble::Refused) => return (StatusCode::FORBIDDEN, error),
        _ => {}
    }
    let forward = net::client(vec![]).request(method, format!("{}{uri}", backend.url)).headers(headers).body(body);
    let reply = forward.send().await.unwrap();
    let reply = (reply.status(), reply.text().await.unwrap());
    let Some(Arrival { order, node, id, trouble }) = arrival.filter(|_| reply.0.is_success()) else { return reply };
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
