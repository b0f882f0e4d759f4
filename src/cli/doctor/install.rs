//! Checks what the chart installs: the CRDs, the rights and the pods.

use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::{Workload, note, ok, problem, untyped};
use crate::api::{self, Finding};
use crate::k8s::timed;
use crate::model::text::some_of;

const REINSTALL: &str = "run `helm upgrade`, or `nodemend crds | kubectl apply --server-side -f -`";

/// Group, resource, verbs, and the namespace: `None` for all, and empty for the workload's own.
type Right = (&'static str, &'static str, &'static str, Option<&'static str>);

const CONTROLLER_NEEDS: &[Right] = &[
    ("", "nodes", "get list watch patch", None),
    ("", "pods", "list watch", None),
    ("", "pods/eviction", "create", None),
    ("policy", "poddisruptionbudgets", "list", None),
    ("", "events", "create", Some("default")),
    ("coordination.k8s.io", "leases", "get list watch create update", Some("")),
    ("nodemend.io", "nodehealths", "get list watch create patch delete", None),
    ("nodemend.io", "noderepairs", "get list watch create patch delete", None),
    ("nodemend.io", "repairpools", "get list watch create patch delete", None),
    ("nodemend.io", "repairclusters", "get list watch create patch", None),
    ("nodemend.io", "repairrequests", "get list watch delete", None),
    ("nodemend.io", "repairrequests/status", "patch", None),
];
const AGENT_NEEDS: &[Right] = &[
    ("", "nodes", "list watch", None),
    ("nodemend.io", "nodehealths", "get list watch create", None),
    ("nodemend.io", "nodehealths/status", "patch", None),
    ("nodemend.io", "repairpools", "list watch", None),
    ("nodemend.io", "repairclusters", "list watch", None),
];

pub fn is_ours(workload: &Workload) -> bool {
    workload.labels.get("app.kubernetes.io/name").is_some_and(|name| name == "nodemend")
}

/// Whether `stored` has every field and value of the schema `wanted`. A later release's has more.
fn covers(stored: &Value, wanted: &Value) -> bool {
    let mut fields = wanted["properties"].as_object().into_iter().flatten();
    let stored_values = super::items(&stored["enum"]);
    stored.is_object()
        && fields.all(|(name, field)| covers(&stored["properties"][name], field))
        && (wanted["items"].is_null() || covers(&stored["items"], &wanted["items"]))
        && super::items(&wanted["enum"]).iter().all(|value| value.is_null() || stored_values.contains(value))
}

pub async fn definitions(client: &Client) -> kube::Result<Vec<Finding>> {
    let (api, mut findings) = (untyped(client, None, ["apiextensions.k8s.io", "CustomResourceDefinition"]), Vec::new());
    let schema = |crd: &Value| crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"].clone();
    for wanted in api::definitions() {
        let name = wanted.name_any();
        match timed(api.get_opt(&name)).await? {
            None => findings.push(problem("CRDs", format!("{name} is missing"), REINSTALL)),
            Some(stored) if !covers(&schema(&stored.data), &schema(&json!(wanted))) => {
                findings.push(problem("CRDs", format!("{name} is older than this nodemend"), REINSTALL));
            }
            Some(_) => {}
        }
    }
    Ok(if findings.is_empty() { vec![ok("CRDs", "all five are up to date")] } else { findings })
}

pub async fn rights(client: &Client, workloads: &[Workload]) -> kube::Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for workload in workloads.iter().filter(|workload| is_ours(workload)) {
        let needs = if workload.pod["containers"][0]["args"][0] == "agent" { AGENT_NEEDS } else { CONTROLLER_NEEDS };
        let account =
            format!("{}:{}", workload.namespace, workload.pod["serviceAccountName"].as_str().unwrap_or("default"));
        let asked = needs
            .iter()
            .flat_map(|right| right.2.split(' ').map(|verb| lacks(client, &account, &workload.namespace, right, verb)));
        let lacking: Vec<_> = try_join_all(asked).await?.into_iter().flatten().collect();
        findings.push(if lacking.is_empty() {
            ok("RBAC", format!("{account} has the rights that it needs"))
        } else {
            problem(
                "RBAC",
                format!("{account} may not {}", some_of(lacking)),
                "run `helm upgrade` to restore the chart's roles",
            )
        });
    }
    if findings.is_empty() {
        findings.push(note("RBAC", "not checked, as nothing here was installed by the chart", ""));
    }
    Ok(findings)
}

async fn lacks(
    client: &Client,
    account: &str,
    own: &str,
    (group, path, _, namespace): &Right,
    verb: &str,
) -> kube::Result<Option<String>> {
    let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
    let attributes = ResourceAttributes {
        group: Some((*group).into()),
        resource: Some(resource.into()),
        subresource: Some(subresource.into()),
        verb: Some(verb.into()),
        namespace: namespace.map(|namespace| if namespace.is_empty() { own } else { namespace }.into()),
        name: (resource == "leases" && verb != "create").then(|| api::LEASE.into()),
        ..ResourceAttributes::default()
    };
    let spec = SubjectAccessReviewSpec {
        user: Some(format!("system:serviceaccount:{account}")),
        groups: Some(vec![
            "system:authenticated".into(),
            "system:serviceaccounts".into(),
            format!("system:serviceaccounts:{own}"),
        ]),
        resource_attributes: Some(attributes),
        ..SubjectAccessReviewSpec::default()
    };
    let (reviews, review) = (Api::all(client.clone()), SubjectAccessReview { spec, ..SubjectAccessReview::default() });
    let allowed =
        timed(reviews.create(&PostParams::default(), &review)).await?.status.is_some_and(|status| status.allowed);
    Ok((!allowed).then(|| format!("{verb} {path}")))
}

/// An agent that dies leaves its last report behind, so only its pod shows that.
pub fn pods(workloads: &[Workload]) -> impl Iterator<Item = Finding> {
    workloads.iter().filter(|workload| is_ours(workload)).filter_map(|Workload { namespace, name, status, .. }| {
        let down =
            status["numberUnavailable"].as_u64().or(status["unavailableReplicas"].as_u64()).filter(|down| *down > 0)?;
        let fix = format!("see `kubectl get pods -n {namespace} -o wide`");
        Some(problem("pods", format!("{namespace}/{name} has pods that are not ready: {down}"), fix))
    })
}
