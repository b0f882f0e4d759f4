//! The list of drills. Each module says how its faults are caused, and what must come of them.

mod checks;
mod harmless;
mod patched;
mod reboots;
mod restarts;
mod sick_node;
mod steps;

use std::time::Duration;

use crate::{
    observe::Row,
    policy::{CNI, CRI, KUBE_PROXY, KUBELET, Policy, RESTART_AFTER},
    stage::Stage,
};

/// Long enough that a restart which was going to happen has happened.
const QUIET: Duration = Duration::from_secs(2 * RESTART_AFTER);

/// In the order of a full run. It keeps the drills of one policy together and two restarts of one unit apart.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Drill {
    OneFailedProbe,
    Network,
    KubeletStopped,
    UnusedDirectory,
    KubeProxy,
    Pleg,
    KubeletHung,
    PodIdentity,
    RuntimeHung,
    ApiUnreachable,
    DryRun,
    ReadOnly,
    ClockBack,
    DbusStopped,
    Thrashing,
    AlertAndSignal,
    RebootRequired,
    SystemdFrozen,
    SurvivesReboot,
    Frozen,
    PowerCycle,
    Reset,
    SlowStart,
    PidsExhausted,
    RebootsSwitchedOn,
    Idle,
    KubeletNeedsReboot,
}

impl Drill {
    pub fn policy(self) -> Policy {
        match self {
            Self::Idle | Self::KubeletNeedsReboot => Policy::Defaults,
            Self::RebootsSwitchedOn => Policy::RebootsOff,
            Self::SlowStart | Self::PidsExhausted => Policy::SlowProbes,
            _ => Policy::Quick,
        }
    }

    pub async fn run(self, stage: &Stage) -> Row {
        use restarts::restart;
        match self {
            Self::OneFailedProbe => harmless::one_failed_probe(stage).await,
            Self::Network => restart(stage, CNI, "yangtse", "systemctl kill -s KILL yangtse").await,
            Self::UnusedDirectory => harmless::unused_directory(stage).await,
            Self::KubeProxy => restart(stage, KUBE_PROXY, "kube-proxy", "kill -STOP $(pidof kube-proxy)").await,
            Self::KubeletStopped => restart(stage, KUBELET, "kubelet", "systemctl stop kubelet").await,
            Self::PodIdentity => restarts::on_the_controllers_order(stage).await,
            Self::KubeletHung => restart(stage, KUBELET, "kubelet", "kill -STOP $(pidof kubelet)").await,
            Self::RuntimeHung => restart(stage, CRI, "containerd", "kill -STOP $(pidof containerd)").await,
            Self::ApiUnreachable => restarts::api_unreachable(stage).await,
            Self::DryRun => restarts::dry_run(stage).await,
            Self::ReadOnly => reboots::read_only(stage).await,
            Self::ClockBack => sick_node::clock_back(stage).await,
            Self::DbusStopped => sick_node::dbus_stopped(stage).await,
            Self::SystemdFrozen => reboots::systemd_frozen(stage).await,
            Self::Thrashing => sick_node::thrashing(stage).await,
            Self::AlertAndSignal => reboots::alert_and_signal(stage).await,
            Self::RebootRequired => patched::reboot_required(stage).await,
            Self::Pleg => reboots::pleg(stage).await,
            Self::SurvivesReboot => reboots::survives_reboot(stage).await,
            Self::Frozen => reboots::frozen(stage).await,
            Self::PowerCycle => steps::power_cycle(stage).await,
            Self::Reset => steps::reset(stage).await,
            Self::RebootsSwitchedOn => reboots::switched_on(stage).await,
            Self::SlowStart => harmless::slow_start(stage).await,
            Self::PidsExhausted => sick_node::pids_exhausted(stage).await,
            Self::Idle => harmless::idle(stage).await,
            Self::KubeletNeedsReboot => reboots::kubelet_needs_reboot(stage).await,
        }
    }
}
