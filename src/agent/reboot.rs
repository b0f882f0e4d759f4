//! The `agent` reboot method: from the gentlest way to the bluntest, until the machine goes down.

use std::time::Duration;

use tokio::time::sleep;

use super::host::Host;
use super::probe::within;
use super::systemd::Systemd;
use crate::model::time::Period;

const CALL_TIMEOUT: Period = Period::seconds(20);
/// Syncing and remounting finish in the background.
const SYSRQ_PAUSE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum RebootMechanism {
    #[strum(to_string = "through systemd")]
    Orderly,
    #[strum(to_string = "by a signal to PID 1")]
    Signal,
    #[strum(to_string = "by sysrq")]
    Sysrq,
}

pub const MECHANISMS: [RebootMechanism; 3] =
    [RebootMechanism::Orderly, RebootMechanism::Signal, RebootMechanism::Sysrq];

impl RebootMechanism {
    /// Returns once the reboot has been set off, which does not mean that it will happen.
    pub async fn take(self, host: &Host, why: &str) -> anyhow::Result<()> {
        host.tell_kernel_log(&format!("rebooting this node {self}: {why}")).ok();
        match self {
            Self::Orderly => {
                within(CALL_TIMEOUT, async { Systemd::connect(host, CALL_TIMEOUT).await?.reboot().await }).await?
            }
            Self::Signal => host.signal_reboot()?,
            Self::Sysrq => {
                for key in *b"su" {
                    host.sysrq(key)?;
                    sleep(SYSRQ_PAUSE).await;
                }
                host.sysrq(b'b')?;
            }
        }
        Ok(())
    }
}
