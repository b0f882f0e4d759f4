//! The built binary against a real control plane. Each test has a lab of its own.

mod agent;
mod backtest;
mod bad_answers;
mod chart;
mod cloud;
mod constraints;
mod crashes;
mod demo;
mod doctor;
mod drain;
mod hooks;
mod identity;
mod intake;
mod limits;
mod marks;
mod notices;
mod operator;
mod own_alerts;
mod platforms;
mod policy;
mod proxy;
mod reboot_webhook;
mod refusals;
mod repair;
mod replicas;
mod requests;
mod retry;
mod rights;
mod simulate;
mod stale;
mod steps;
mod stored;
mod unreadable;

use testkit::READ_ONLY;
