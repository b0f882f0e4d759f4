//! Makes a Job from a CronJob's template. A value from the cluster or from an alert goes only into a variable.
//!
//! The template stays plain JSON, so that fields which this release does not know are kept.

use serde_json::{Value, json};

use super::Order;
use crate::api::REPAIR_ANNOTATION;
use crate::model::TAINT;
use crate::model::time::Period;

/// Kubernetes deletes a finished Job after this long, if nodemend has not. The template's own time could end before the
/// Job has been seen, and the Job would then be made again.
const KEPT_FOR: Period = Period::DAY;

pub fn of(cron_job: &Value, order: &Order) -> Value {
    let template = &cron_job["spec"]["jobTemplate"];
    let mut job = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "name": order.name.name,
            "labels": template["metadata"]["labels"],
            "annotations": template["metadata"]["annotations"],
        },
        "spec": template["spec"],
    });
    job["metadata"]["annotations"][REPAIR_ANNOTATION] = json!(order.target.id);

    let spec = &mut job["spec"];
    let time_limit = order.time_limit.std().as_secs().max(1);
    spec["activeDeadlineSeconds"] = json!(spec["activeDeadlineSeconds"].as_u64().unwrap_or(time_limit).min(time_limit));
    spec["ttlSecondsAfterFinished"] = json!(KEPT_FOR.std().as_secs());
    if order.runs_once {
        for key in ["backoffLimitPerIndex", "maxFailedIndexes", "podFailurePolicy", "successPolicy"] {
            spec[key] = Value::Null;
        }
        spec["backoffLimit"] = json!(0);
        spec["completions"] = json!(1);
        spec["parallelism"] = json!(1);
        spec["template"]["spec"]["restartPolicy"] = json!("Never");
    }

    let pod = &mut spec["template"]["spec"];
    for list in ["initContainers", "containers"] {
        for container in pod.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            container["env"] = with_variables(&container["env"], order);
        }
    }
    if order.on_node {
        pod["nodeName"] = json!(order.target.node);
        let ours = [TAINT, "node.kubernetes.io/unschedulable"].map(|key| json!({"key": key, "operator": "Exists"}));
        pod["tolerations"] = items(&pod["tolerations"]).cloned().chain(ours).collect();
    }
    job
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// nodemend's variables come first, so that the template's own can refer to them.
fn with_variables(own: &Value, Order { target, .. }: &Order) -> Value {
    let variables = [
        ("NODEMEND_NODE", target.node.to_string()),
        ("NODEMEND_POOL", target.pool.to_string()),
        ("NODEMEND_FAULT", target.fault.to_string()),
        ("NODEMEND_ACTION", target.action.to_string()),
        ("NODEMEND_PROVIDER_ID", target.provider_id.clone()),
    ];
    // The kubelet would replace `$(NAME)` by another variable, such as a secret. A node chooses its own provider ID.
    let ours = variables.iter().map(|(name, value)| json!({"name": name, "value": value.replace('$', "$$")}));
    let others = items(own).filter(|variable| variables.iter().all(|(name, _)| variable["name"] != *name));
    ours.chain(others.cloned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{JobName, Target};

    fn job(spec: Value, on_node: bool, runs_once: bool) -> Value {
        let target = Target { node: "a1".into(), provider_id: "x://$(TOKEN)".into(), ..Target::default() };
        let name = JobName { namespace: "checks".into(), name: "burn-in".into() };
        let order =
            Order { name, cron_job: "burn-in", on_node, runs_once, time_limit: Period::minutes(1), target: &target };
        of(&json!({"spec": {"jobTemplate": {"spec": spec}}}), &order)["spec"].take()
    }

    #[test]
    fn a_nodes_own_text_is_only_the_value_of_a_variable_and_cannot_expand() {
        let env = json!([{"name": "NODEMEND_NODE", "value": "other"}, {"name": "OWN", "value": "$(NODEMEND_NODE)"}]);
        let pod = json!({"initContainers": [{"name": "i"}], "containers": [{"args": ["go"], "env": env}], "later": 1});
        let pod = &job(json!({"template": {"spec": pod}}), false, false)["template"]["spec"];
        let values: Vec<_> = items(&pod["containers"][0]["env"]).map(|variable| &variable["value"]).collect();
        assert_eq!(values, ["a1", "", "", "reboot", "x://$$(TOKEN)", "$(NODEMEND_NODE)"]);
        assert_eq!(items(&pod["initContainers"][0]["env"]).count(), 5);
        assert_eq!(
            [&pod["containers"][0]["args"], &pod["later"], &pod["nodeName"]],
            [&json!(["go"]), &json!(1), &Value::Null]
        );
    }

    #[test]
    fn a_reboot_job_runs_once_and_every_job_has_a_time_limit() {
        let pod = json!({"restartPolicy": "OnFailure", "tolerations": [{"key": "gpu"}]});
        let spec = json!({"backoffLimit": 6, "activeDeadlineSeconds": 900, "ttlSecondsAfterFinished": 0, "template": {"spec": pod}});
        let (hook, reboot) = (job(spec.clone(), true, false), job(spec, false, true));
        assert_eq!(
            [&hook["backoffLimit"], &hook["activeDeadlineSeconds"], &hook["ttlSecondsAfterFinished"]],
            [6, 60, 86_400]
        );
        assert_eq!(hook["template"]["spec"]["nodeName"], "a1");
        assert_eq!(items(&hook["template"]["spec"]["tolerations"]).count(), 3);
        assert_eq!(
            (&reboot["backoffLimit"], &reboot["template"]["spec"]["restartPolicy"]),
            (&json!(0), &json!("Never"))
        );
    }
}
