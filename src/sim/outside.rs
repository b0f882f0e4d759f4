//! The one interpreter of requests that is not the controller's. The simulation and the planner's tests share it.

use super::pods::{BUDGETED, GUARDED};
use super::store::Store;
use crate::model::{HookStatus, LookupError, NodeName, OperationStatus, ProviderRequest, Uid};
use crate::plan::{Event, HookCall, Request, Response, SpentJob};
use crate::policy::Selector;
use crate::signals::listing::ListedAlerts;
use crate::signals::silence::AlertmanagerView;

/// Everything that a controller talks to.
pub trait Outside {
    fn store(&mut self) -> &mut Store;

    /// `None` means that the reply is lost.
    fn act(&mut self, request: &ProviderRequest) -> Option<OperationStatus>;

    fn locate(&mut self, request: &ProviderRequest) -> Result<String, LookupError>;

    fn poll(&mut self, request: &ProviderRequest) -> OperationStatus;

    fn find_local_volumes(&mut self, node: &NodeName) -> Result<Vec<String>, String>;

    fn call_hook(&mut self, call: &HookCall) -> HookStatus;

    fn delete_job(&mut self, job: SpentJob);

    /// Returns why the eviction is refused, if it is.
    fn evict(&mut self, pod: &Uid) -> Option<String>;

    fn ask_alertmanager(&mut self) -> AlertmanagerView;

    fn ask_prometheus(&mut self) -> ListedAlerts;

    fn publish(&mut self, event: Event);
}

/// An object is no longer as the planner saw it, so the rest of the effect is dropped.
pub struct Conflict;

pub fn perform(outside: &mut impl Outside, request: Request) -> Result<Option<Response>, Conflict> {
    let unless_changed = |unchanged: bool| if unchanged { Ok(None) } else { Err(Conflict) };
    let response = match request {
        Request::Confirm(preconditions) => return unless_changed(outside.store().confirms(&preconditions)),
        Request::Write { key, version, change } => {
            return unless_changed(outside.store().write(&key, version, &change));
        }
        Request::Act(request) => outside.act(&request).map(|answer| Response::Operation(request, answer)),
        Request::AskCloud(request) if request.is_lookup() => {
            let instance = outside.locate(&request);
            Some(Response::Instance(request, instance))
        }
        Request::AskCloud(request) => {
            let answer = outside.poll(&request);
            Some(Response::Operation(request, answer))
        }
        Request::CallHook(call) => {
            let status = outside.call_hook(&call);
            Some(Response::Hook(call, status))
        }
        Request::FindBudget(pod) => {
            let budget = [BUDGETED, GUARDED].contains(&pod.name.as_str()).then(|| pod.name.clone());
            Some(Response::Budget { pod: pod.uid, budget })
        }
        Request::FindLocalVolumes(node) => {
            Some(Response::LocalVolumes { names: outside.find_local_volumes(&node), node })
        }
        Request::DeleteJob(job) => {
            outside.delete_job(job);
            None
        }
        Request::SelectNodes { request, selector } => {
            Some(Response::Selection { request, nodes: select_nodes(outside.store(), selector) })
        }
        Request::Evict { uid, .. } => Some(Response::Eviction { refusal: outside.evict(&uid), pod: uid }),
        Request::AskAlertmanager => Some(Response::Alertmanager(outside.ask_alertmanager())),
        Request::AskPrometheus => Some(Response::Prometheus(outside.ask_prometheus())),
        Request::Publish(event) => {
            outside.publish(event);
            None
        }
    };
    Ok(response)
}

/// In the model, a node's only label is `pool`.
fn select_nodes(store: &Store, selector: String) -> Result<Vec<NodeName>, String> {
    let selector = Selector::try_from(serde_json::Value::from(selector))?;
    let nodes = store.snapshot.nodes.iter();
    let matching = nodes.filter(|(_, node)| selector.matches(&[("pool".into(), node.value.pool.to_string())].into()));
    Ok(matching.map(|(name, _)| name.clone()).collect())
}
