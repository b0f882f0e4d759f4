//! The `clusterApi` method: asks for the remediation of the node's Machine.
//!
//! Its MachineHealthCheck then has it replaced, within that check's own limits.

use futures::future::BoxFuture;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::exchange::credentials;
use super::objects::{failure, node_metadata};
use super::{Progress, Provider};
use crate::k8s::{Access, timed};
use crate::model::ids::is_node_name;
use crate::model::{LookupError, OperationStatus, Outcome, ProviderRequest, Target};
use crate::policy::ClusterApi;

const REMEDIATE: &str = "cluster.x-k8s.io/remediate-machine";
const HOLDS: [&str; 2] = ["cluster.x-k8s.io/skip-remediation", "cluster.x-k8s.io/paused"];

pub struct Machines {
    pub workload: Client,
    pub settings: ClusterApi,
}

/// This method's name for a machine has these three, with spaces between.
#[derive(Clone, Copy)]
struct MachineRef<'a> {
    namespace: &'a str,
    name: &'a str,
    uid: &'a str,
}

impl<'a> MachineRef<'a> {
    fn of(request: &'a ProviderRequest) -> Self {
        let mut parts = request.attempt.instance.split(' ');
        let [namespace, name, uid] = std::array::from_fn(|_| parts.next().unwrap_or_default());
        Self { namespace, name, uid }
    }
}

/// Why the Machine is not the one to replace, or would not be replaced.
fn obstacle(machine: &DynamicObject, target: &Target) -> Option<String> {
    let (spec, status) = (&machine.data["spec"], &machine.data["status"]);
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    // A kubelet can write the annotations that led here, and cannot write the Machine.
    Some(if status["nodeRef"]["name"] != *target.node || spec["providerID"] != target.provider_id {
        "is for another machine".into()
    } else if machine.metadata.deletion_timestamp.is_some() {
        "is being deleted already".into()
    } else if machine.owner_references().iter().all(|owner| owner.kind != "MachineSet") {
        "belongs to no MachineSet, so nothing would replace it".into()
    } else if let Some(hold) = HOLDS.into_iter().find(|hold| machine.annotations().contains_key(*hold)) {
        format!("has the annotation {hold}")
    } else if conditions.all(|condition| condition["type"] != "HealthCheckSucceeded") {
        "is selected by no MachineHealthCheck, so nothing would act on it".into()
    } else {
        return None;
    })
}

impl Machines {
    async fn api(&self, namespace: &str) -> Result<Api<DynamicObject>, OperationStatus> {
        let client = match self.settings.kubeconfig.clone() {
            None => self.workload.clone(),
            kubeconfig => credentials(Access { kubeconfig, context: None }.connect()).await?,
        };
        let kind = GroupVersionKind::gvk("cluster.x-k8s.io", "v1beta2", "Machine");
        Ok(Api::namespaced_with(client, namespace, &ApiResource::from_gvk(&kind)))
    }

    async fn read(&self, namespace: &str, name: &str) -> Result<Option<DynamicObject>, OperationStatus> {
        let read = timed(self.api(namespace).await?.get_opt(name)).await;
        read.map_err(|error| failure(&format!("read Machine {namespace}/{name}"), &error))
    }

    /// A UID cannot be changed, so the patch fails on any other Machine of that name.
    async fn annotate(&self, machine: MachineRef<'_>, params: PatchParams) -> Result<(), OperationStatus> {
        let MachineRef { namespace, name, uid } = machine;
        let patch = Patch::Merge(json!({"metadata": {"uid": uid, "annotations": {REMEDIATE: "nodemend"}}}));
        let patched = timed(self.api(namespace).await?.patch(name, &params, &patch)).await;
        patched.map(drop).map_err(|error| failure(&format!("annotate Machine {namespace}/{name}"), &error))
    }

    async fn find_machine(&self, target: &Target) -> Result<String, LookupError> {
        let annotations = node_metadata(&self.workload, target).await?.annotations.unwrap_or_default();
        let named = ["cluster-namespace", "machine"].map(|key| annotations.get(&format!("cluster.x-k8s.io/{key}")));
        let [Some(namespace), Some(name)] = named.map(|name| name.filter(|name| is_node_name(name))) else {
            return Err(LookupError::Other("the Node's annotations name no Machine".into()));
        };
        let refuse = |why: &str| LookupError::Other(format!("Machine {namespace}/{name} {why}"));
        let machine = self.read(namespace, name).await?.ok_or_else(|| refuse("does not exist"))?;
        if let Some(why) = obstacle(&machine, target) {
            return Err(refuse(&why));
        }
        let uid = &machine.uid().unwrap_or_default();
        self.annotate(MachineRef { namespace, name, uid }, PatchParams::default().dry_run()).await?;
        Ok(format!("{namespace} {name} {uid}"))
    }
}

impl Provider for Machines {
    fn locate<'a>(&'a self, target: &'a Target) -> BoxFuture<'a, Result<String, LookupError>> {
        Box::pin(self.find_machine(target))
    }

    fn start<'a>(&'a self, request: &'a ProviderRequest) -> BoxFuture<'a, Result<OperationStatus, OperationStatus>> {
        let machine = MachineRef::of(request);
        Box::pin(async move {
            self.annotate(machine, PatchParams::default()).await?;
            let message = format!("Machine {}/{} has the annotation {REMEDIATE}", machine.namespace, machine.name);
            Ok(OperationStatus::new(Outcome::Accepted, message))
        })
    }

    fn poll<'a>(&'a self, request: &'a ProviderRequest) -> BoxFuture<'a, Result<Option<Progress>, OperationStatus>> {
        let MachineRef { namespace, name, uid } = MachineRef::of(request);
        Box::pin(async move {
            Ok(Some(match self.read(namespace, name).await?.filter(|it| it.uid().as_deref() == Some(uid)) {
                None => Progress::done("the Machine is gone"),
                Some(it) if it.metadata.deletion_timestamp.is_some() => {
                    Progress::running("the Machine is being deleted")
                }
                Some(it) if it.annotations().contains_key(REMEDIATE) => {
                    Progress::running("its MachineHealthCheck has yet to act")
                }
                Some(_) => Progress::unchanged(&request.attempt, "the Machine lacks the annotation"),
            }))
        })
    }
}
