//! The story that `make demo` tells. An end-to-end test plays it too.

pub mod replacement;
mod roll;
pub mod stage;
pub mod story;
