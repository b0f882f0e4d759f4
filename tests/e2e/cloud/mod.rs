//! The cloud methods, against stand-ins on loopback.

mod aws;
mod ec2;
mod ecs;
mod huawei;

/// A scripted reply to a reboot request, which has no effect.
type Canned = (u16, &'static str);
