//! The cloud methods, against stand-ins on loopback.

mod aws;
pub mod ec2;
pub mod ecs;
pub mod huawei;

/// A scripted reply to a reboot request, which has no effect.
pub type Canned = (u16, &'static str);
