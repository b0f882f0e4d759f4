//! CronJobs to make Jobs from. The Job controller is the real one, and the emulated kubelet ends a pod as its image says.

use serde_json::{Value, json};

use super::{api::Api, wait::wait_until};

pub const NAMESPACE: &str = "checks";
pub const JOBS: &str = "/apis/batch/v1/namespaces/checks/jobs";
pub const CRON_JOBS: &str = "/apis/batch/v1/namespaces/checks/cronjobs";
pub const LAST_WORDS: &str = "GPU 3 has fallen off the bus";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Passes,
    Fails,
    Reboots,
}

impl Ending {
    /// `None` for a pod that runs until it is deleted.
    pub(super) fn of(pod: &Value) -> Option<Self> {
        match pod["spec"]["containers"][0]["image"].as_str()? {
            "passes" => Some(Self::Passes),
            "fails" => Some(Self::Fails),
            "reboots" => Some(Self::Reboots),
            _ => None,
        }
    }

    pub(super) fn status(self, pod: &Value) -> Value {
        let (phase, terminated) = match self {
            Self::Passes | Self::Reboots => ("Succeeded", json!({"exitCode": 0})),
            Self::Fails => ("Failed", json!({"exitCode": 1, "message": LAST_WORDS})),
        };
        let container = json!({"name": pod["spec"]["containers"][0]["name"], "state": {"terminated": terminated}});
        json!({"status": {"phase": phase, "containerStatuses": [container]}})
    }
}

/// The policy's `job` for one of the CronJobs.
pub fn template(cron_job: &str) -> Value {
    json!({"namespace": NAMESPACE, "cronJob": cron_job, "onNode": true})
}

impl Api {
    /// Makes the namespace, with the suspended CronJobs `passes`, `fails`, `reboots` and `hangs`. It needs the controller
    /// manager.
    pub async fn add_cron_jobs(&self) {
        self.add_cron_jobs_that_never_run().await;
        let accounts = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts");
        wait_until("the namespace's account", async || self.get(&accounts, "default").await.is_object()).await;
    }

    /// For a test that plays the Job controller.
    pub async fn add_cron_jobs_that_never_run(&self) {
        self.create("/api/v1/namespaces", json!({"metadata": {"name": NAMESPACE}})).await;
        for name in ["passes", "fails", "reboots", "hangs"] {
            let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": name}]});
            let job = json!({"spec": {"backoffLimit": 0, "template": {"spec": pod}}});
            let spec = json!({"schedule": "@yearly", "suspend": true, "jobTemplate": job});
            self.create(CRON_JOBS, json!({"metadata": {"name": name}, "spec": spec})).await;
        }
    }
}
