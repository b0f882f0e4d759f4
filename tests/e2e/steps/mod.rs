//! The steps beyond the reboot.

mod conformance;
mod front;
mod guards;
mod objects;
mod orders;
mod providers;
