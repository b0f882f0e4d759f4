//! Plain types that every other module uses. They import nothing else from this crate.

mod attempt;
pub mod fault;
pub mod ids;
mod node;
mod operation;
mod pod;
mod reason;
mod record;
pub mod text;
pub mod time;
mod versioned;

pub use self::{attempt::*, node::*, operation::*, pod::*, reason::*, record::*, versioned::*};

/// An object's labels or annotations.
pub type Labels = std::collections::BTreeMap<String, String>;

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
