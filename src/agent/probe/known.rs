//! What is known of the common components: where each answers, and how its own liveness probe treats it.

use super::Component;
use crate::model::fault::{CRI, KUBE_PROXY, KUBELET};
use crate::model::time::Period;

pub struct Known {
    /// Where it answers unless the policy says otherwise. A port is only tried for the component that owns it.
    pub endpoints: &'static [&'static str],
    pub headers: &'static [(&'static str, &'static str)],
    /// Its liveness probe's `timeoutSeconds`. The agent waits at least as long.
    pub timeout: Period,
    /// Its liveness probe's period times its `failureThreshold`. The agent finds no fault sooner.
    pub tolerance: Period,
}

const UNKNOWN: Known = Known { endpoints: &[], headers: &[], timeout: Period::ZERO, tolerance: Period::ZERO };

/// Docker's come before containerd's, which a Docker node has too.
const RUNTIME_SOCKETS: [&str; 5] = [
    "unix:///run/k3s/containerd/containerd.sock",
    "unix:///run/crio/crio.sock",
    "unix:///run/cri-dockerd.sock",
    "unix:///run/dockershim.sock",
    "unix:///run/containerd/containerd.sock",
];

/// Each runtime's own directory, by a part of its socket's path.
const RUNTIME_DIRECTORIES: [(&str, &str); 4] = [
    ("/k3s/", "/var/lib/rancher"),
    ("crio", "/var/lib/containers"),
    ("docker", "/var/lib/docker"),
    ("containerd", "/var/lib/containerd"),
];

pub fn about(fault: &str, component: Option<&Component>) -> Known {
    let seconds = Period::seconds;
    let probed_at = |endpoints, timeout, tolerance| Known {
        endpoints,
        timeout: seconds(timeout),
        tolerance: seconds(tolerance),
        ..UNKNOWN
    };
    match (fault, component.and_then(|component| component.name().rsplit('/').next())) {
        (KUBELET, _) => Known { endpoints: &["http://127.0.0.1:10248/healthz"], ..UNKNOWN },
        (CRI, _) => Known { endpoints: &RUNTIME_SOCKETS, ..UNKNOWN },
        // Its /healthz also fails on a node that an autoscaler is removing.
        (KUBE_PROXY, Some(_)) => Known { endpoints: &["http://127.0.0.1:10256/livez"], ..UNKNOWN },
        (_, Some("calico-node")) => probed_at(&["http://127.0.0.1:9099/liveness"], 10, 60),
        (_, Some("cilium-agent")) => Known {
            // Without the second header, it fails whenever the API server is away.
            headers: &[("brief", "true"), ("require-k8s-connectivity", "false")],
            ..probed_at(&["http://127.0.0.1:9879/healthz"], 5, 300)
        },
        // The socket took the place of the port in version 1.23.
        (_, Some("aws-node")) => probed_at(&["unix:///var/run/aws-node/ipamd.sock", "tcp://127.0.0.1:50051"], 10, 30),
        // Older versions serve no health port, and another program may have it then.
        (_, Some("kube-flannel")) => Known { tolerance: seconds(90), ..UNKNOWN },
        (_, Some("eks-pod-identity-agent")) => probed_at(&["http://127.0.0.1:2703/healthz"], 10, 30),
        _ => UNKNOWN,
    }
}

pub fn runtime_directory(socket: &str) -> Option<&'static str> {
    RUNTIME_DIRECTORIES.iter().find(|(part, _)| socket.contains(part)).map(|(_, directory)| *directory)
}
