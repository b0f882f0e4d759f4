//! Counts the orders that get through to a provider, and says what trouble each one meets.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

pub const SLOW: Duration = Duration::from_secs(30);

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

struct Known {
    /// What the provider calls the machine.
    id: String,
    trouble: Trouble,
    /// How many orders have got through to the provider, other than to switch it on.
    orders: usize,
}

/// An order that has arrived.
pub struct Arrival {
    pub order: Order,
    pub node: String,
    pub id: String,
    pub trouble: Trouble,
}

/// By the name of the node.
#[derive(Clone, Default)]
pub struct Orders(Arc<Mutex<BTreeMap<String, Known>>>);

impl Orders {
    pub fn expect(&self, node: String, id: String, trouble: Trouble) {
        self.0.lock().unwrap().insert(node, Known { id, trouble, orders: 0 });
    }

    /// `request` has the method, the path and the body in one text.
    pub fn note(&self, order: Order, request: &str) -> Arrival {
        let mut nodes = self.0.lock().unwrap();
        let (node, known) = nodes.iter_mut().find(|(_, known)| request.contains(&known.id)).expect("a known machine");
        let trouble = std::mem::replace(&mut known.trouble, Trouble::None);
        let gets_through = ![Trouble::Throttled, Trouble::Refused].contains(&trouble);
        known.orders += usize::from(order != Order::PowerOn && gets_through);
        Arrival { order, node: node.clone(), id: known.id.clone(), trouble }
    }

    pub fn count(&self, node: &str) -> usize {
        self.0.lock().unwrap()[node].orders
    }
}
