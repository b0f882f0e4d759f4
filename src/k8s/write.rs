//! Conditional writes. Each names the version that it was decided on, and fails with 409 if that is no longer current.

use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Request;
use kube::{Api, Client};
use serde_json::{Value, json};

use super::node::marks_patch;
use super::{Kind, NodeObject, timed};
use crate::api::{
    AgentReport, CLUSTER, FINALIZER, NodeHealth, NodeHealthSpec, NodeRepair, REREAD_ANNOTATION, RepairCluster,
    RepairPool, RepairRequest, RequestStatus,
};
use crate::model::{Marks, Version};
use crate::plan::{Change, Key};

/// An object's name, and its version if it exists.
pub type At<'a> = (&'a str, Option<Version>);

/// Takes the objects that writes return.
pub trait Sink: Sync {
    fn absorb<K: Kind>(&self, object: K);
}

pub async fn apply(
    client: &Client,
    key: &Key,
    version: Option<Version>,
    change: &Change,
    sink: &impl Sink,
) -> kube::Result<()> {
    let at = (key.name(), version);
    match (change, key) {
        (Change::Marks { from, to }, _) => sink.absorb(marks(client, at, from, to).await?),
        (Change::Health(spec), _) => {
            let stored = health(client, at, spec).await?;
            let is_whole = json!(stored.spec) == json!(spec);
            sink.absorb(stored);
            if !is_whole {
                let message = "the API server dropped some fields; apply the output of `nodemend crds`";
                return Err(kube::Error::Service(message.into()));
            }
        }
        (Change::Pool(spec), _) => {
            sink.absorb(put::<RepairPool>(client, at, json!({"spec": spec}), spec.in_use()).await?)
        }
        (Change::Cluster(spec), _) => {
            sink.absorb(put::<RepairCluster>(client, at, json!({"spec": spec}), spec.in_use()).await?)
        }
        (Change::Record(spec, status), _) => {
            let mut content = json!({"status": status});
            if version.is_none() {
                content["spec"] = json!(spec);
                content["metadata"] = json!({"labels": spec.labels()});
            } else if !spec.last_action.is_empty() {
                content["spec/lastAction"] = json!(spec.last_action);
            }
            sink.absorb(put::<NodeRepair>(client, at, content, false).await?);
        }
        (Change::Request(status), _) => sink.absorb(request_status(client, at, status).await?),
        (Change::Delete, Key::Request(_)) => delete::<RepairRequest>(client, at).await?,
        (Change::Delete, Key::Health(_)) => delete::<NodeHealth>(client, at).await?,
        (Change::Delete, Key::Pool(_)) => delete::<RepairPool>(client, at).await?,
        (Change::Delete, Key::Record(_)) => delete::<NodeRepair>(client, at).await?,
        (Change::Delete, Key::Node(_) | Key::Cluster) => {
            return Err(kube::Error::Service("this object is never deleted".into()));
        }
    }
    Ok(())
}

/// A merge patch to the `RepairCluster`, for the parts that no decision rests on.
pub async fn note_on_cluster(client: &Client, patch: Value) -> kube::Result<RepairCluster> {
    timed(Api::all(client.clone()).patch(CLUSTER, &PatchParams::default(), &Patch::Merge(patch))).await
}

/// Makes the node's agent read its policy, the pauses and its Node again. It watches nothing else while it is well.
pub async fn wake_agent(client: &Client, node: &str, digest: u64) -> kube::Result<NodeHealth> {
    let patch = Patch::Merge(json!({"metadata": {"annotations": {REREAD_ANNOTATION: digest.to_string()}}}));
    timed(Api::all(client.clone()).patch(node, &PatchParams::default(), &patch)).await
}

pub async fn health(client: &Client, at: At<'_>, spec: &NodeHealthSpec) -> kube::Result<NodeHealth> {
    put(client, at, json!({"spec": spec}), spec.in_use()).await
}

pub async fn report(client: &Client, (name, version): At<'_>, report: &AgentReport) -> kube::Result<NodeHealth> {
    let patch = setting(json!({"status": report}), version.unwrap_or(1))?;
    timed(Api::all(client.clone()).patch_status(name, &PatchParams::default(), &patch)).await
}

/// A merge patch, so that the targets are sent only once.
async fn request_status(
    client: &Client,
    (name, version): At<'_>,
    status: &RequestStatus,
) -> kube::Result<RepairRequest> {
    let patch = json!({"metadata": {"resourceVersion": version.unwrap_or(1).to_string()}, "status": status});
    timed(Api::all(client.clone()).patch_status(name, &PatchParams::default(), &Patch::Merge(patch))).await
}

/// Replaces the top-level fields in `content`, and leaves labels and annotations to whoever set them.
async fn put<K: Kind>(client: &Client, (name, version): At<'_>, mut content: Value, in_use: bool) -> kube::Result<K> {
    let finalizers = if in_use { json!([FINALIZER]) } else { json!([]) };
    let request = Request::new(K::url_path(&(), None));
    let request = match version {
        None => {
            content["apiVersion"] = K::api_version(&()).into();
            content["kind"] = K::kind(&()).into();
            content["metadata"]["name"] = name.into();
            content["metadata"]["finalizers"] = finalizers;
            request.create(&PostParams::default(), content.to_string().into_bytes())
        }
        Some(version) => {
            content["metadata/finalizers"] = finalizers;
            request.patch(name, &PatchParams::default(), &setting(content, version)?)
        }
    };
    timed(client.request(request.map_err(kube::Error::BuildRequest)?)).await
}

/// A patch that sets each path in `content`, on that version only.
fn setting(mut content: Value, version: Version) -> kube::Result<Patch<()>> {
    content["metadata/resourceVersion"] = version.to_string().into();
    let set = |(path, value)| json!({"op": "add", "path": format!("/{path}"), "value": value});
    let operations = content.as_object().into_iter().flatten().map(set).collect();
    serde_json::from_value(operations).map(Patch::Json).map_err(kube::Error::SerdeError)
}

async fn marks(client: &Client, (name, version): At<'_>, from: &Marks, to: &Marks) -> kube::Result<NodeObject> {
    let mut patch = marks_patch(from, to);
    patch["metadata"]["resourceVersion"] = version.unwrap_or(1).to_string().into();
    timed(Api::all(client.clone()).patch(name, &PatchParams::default(), &Patch::Merge(patch))).await
}

async fn delete<K: Kind>(client: &Client, (name, version): At<'_>) -> kube::Result<()> {
    let only_if = Preconditions { resource_version: version.map(|version| version.to_string()), uid: None };
    timed(Api::<K>::all(client.clone()).delete(name, &DeleteParams::default().preconditions(only_if))).await.map(drop)
}
