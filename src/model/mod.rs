//! Plain types that every other module uses. They import nothing else from this crate.

mod attempt;
mod failure;
pub mod fault;
mod hook;
pub mod ids;
mod logs;
mod machine;
mod marks;
mod names;
mod node;
mod operation;
mod pod;
mod reason;
mod record;
mod repair;
mod request;
mod step;
pub mod text;
pub mod time;
mod transition;
mod versioned;

pub use self::{
    attempt::*, failure::*, hook::*, logs::*, machine::*, marks::*, names::*, node::*, operation::*, pod::*, reason::*,
    record::*, repair::*, request::*, step::*, transition::*, versioned::*,
};

/// An object's labels or annotations.
pub type Labels = std::collections::BTreeMap<String, String>;

/// Fields that a later release has stored. They are written back as they were read.
pub type UnknownFields = serde_json::Map<String, serde_json::Value>;

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
