//! Plain types that every other module uses. They import nothing else from this crate.

pub mod fault;
pub mod ids;
pub mod text;
pub mod time;
