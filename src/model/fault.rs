//! The built-in faults.

use crate::model::time::Period;

pub const CNI: &str = "CNIProblem";
pub const KUBELET: &str = "KubeletProblem";
pub const CRI: &str = "CRIProblem";
pub const KUBE_PROXY: &str = "KubeProxyProblem";
pub const POD_IDENTITY: &str = "PodIdentityAgentProblem";
pub const READONLY: &str = "ReadonlyFilesystemProblem";
pub const SYSTEMD: &str = "SystemdOfflineProblem";
pub const PLEG: &str = "KubeletNotReadyPLEG";
pub const UNREACHABLE: &str = "NodeUnreachable";

pub struct BuiltIn {
    pub name: &'static str,
    pub enabled: bool,
    /// What a failed repair's message calls it.
    pub subject: &'static str,
    pub restart_after: Option<Period>,
    pub reboot_after: Option<Period>,
    /// The systemd units that may be the component, in the order in which they are looked for.
    pub units: &'static [&'static str],
    pub containers: &'static [&'static str],
    pub start_timeout: Period,
    /// NPD's and CCE's spellings.
    pub aliases: &'static [&'static str],
}

/// systemd's own limit for a start.
pub const START_TIMEOUT: Period = Period::seconds(90);
const RESTART: Option<Period> = Some(Period::seconds(50));
const REBOOT: Option<Period> = Some(Period::seconds(180));
const PLAIN: BuiltIn = BuiltIn {
    name: "",
    enabled: true,
    subject: "",
    restart_after: None,
    reboot_after: None,
    units: &[],
    containers: &[],
    start_timeout: START_TIMEOUT,
    aliases: &[],
};

pub const BUILT_IN: &[BuiltIn] = &[
    BuiltIn {
        name: CNI,
        subject: "network component",
        restart_after: RESTART,
        units: &["yangtse", "canal"],
        containers: &[
            "kube-system/calico-node",
            "calico-system/calico-node",
            "kube-system/cilium-agent",
            "kube-system/aws-node",
            "kube-flannel/kube-flannel",
        ],
        // Cilium's startup probe allows 605 seconds.
        start_timeout: Period::minutes(11),
        aliases: &["CNIIsDown"],
        ..PLAIN
    },
    BuiltIn {
        name: KUBELET,
        subject: "kubelet",
        restart_after: RESTART,
        reboot_after: REBOOT,
        units: &["kubelet", "k3s", "k3s-agent", "rke2-server", "rke2-agent"],
        aliases: &["KubeletUnhealthy", "KubeletIsDown"],
        ..PLAIN
    },
    BuiltIn {
        name: CRI,
        subject: "container runtime",
        restart_after: RESTART,
        reboot_after: REBOOT,
        units: &[
            "k3s",
            "k3s-agent",
            "rke2-server",
            "rke2-agent",
            "crio",
            "containerd",
            "cri-docker",
            "cri-dockerd",
            "docker",
        ],
        aliases: &["ContainerRuntimeUnhealthy", "ContainerdUnhealthy", "DockerUnhealthy", "CRIIsDown"],
        ..PLAIN
    },
    BuiltIn {
        name: KUBE_PROXY,
        subject: "kube-proxy",
        restart_after: RESTART,
        units: &["kube-proxy"],
        containers: &["kube-system/kube-proxy"],
        aliases: &["KubeProxyUnhealthy", "KubeProxyIsDown"],
        ..PLAIN
    },
    BuiltIn {
        name: POD_IDENTITY,
        subject: "pod identity agent",
        restart_after: RESTART,
        units: &["pod-identity-agent"],
        containers: &["kube-system/pod-identity-agent", "kube-system/eks-pod-identity-agent"],
        ..PLAIN
    },
    BuiltIn {
        name: READONLY,
        subject: "read-only filesystem",
        reboot_after: REBOOT,
        aliases: &["ReadonlyFilesystem", "FilesystemIsReadOnly", "DiskReadonly"],
        ..PLAIN
    },
    BuiltIn { name: SYSTEMD, subject: "systemd", reboot_after: REBOOT, ..PLAIN },
    BuiltIn { name: PLEG, subject: "kubelet PLEG", reboot_after: REBOOT, ..PLAIN },
    BuiltIn {
        name: UNREACHABLE,
        enabled: false,
        subject: "unreachable node",
        reboot_after: Some(Period::minutes(5)),
        ..PLAIN
    },
];

/// Each fault with an alias that gives way if the policy uses it for a fault of its own. This one is AKS's.
pub const YIELDING_ALIASES: &[(&str, &str)] = &[(CRI, "ContainerRuntimeProblem")];

pub fn built_in(name: &str) -> Option<&'static BuiltIn> {
    BUILT_IN.iter().find(|fault| fault.name == name)
}

/// The start of every failed repair's message.
pub fn failure_prefix(fault: &str) -> String {
    format!("auto repair for {} failed", built_in(fault).map_or(fault, |fault| fault.subject))
}
