//! What an instance's Auto Scaling group means for it.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::api::Service;
use super::xml;
use crate::model::{OperationStatus, Target};
use crate::policy::Aws;

/// With any one of these suspended, a group leaves a stopped instance alone.
const PROCESSES_THAT_TERMINATE: [&str; 3] = ["HealthCheck", "ReplaceUnhealthy", "Terminate"];

pub struct Membership {
    pub group: String,
    /// Such as `InService`, `Standby` or `Terminating:Wait`.
    pub state: String,
}

impl Aws {
    pub(super) async fn membership(
        &self,
        target: &Target,
        instance: &str,
    ) -> Result<Option<Membership>, OperationStatus> {
        let parameters = format!("InstanceIds.member.1={instance}");
        let reply = self.call(target, Service::AutoScaling, "DescribeAutoScalingInstances", &parameters).await?;
        let state = xml::text(&reply.body, &["LifecycleState"]).unwrap_or_default();
        Ok(xml::text(&reply.body, &["AutoScalingGroupName"]).map(|group| Membership { group, state }))
    }

    pub(super) async fn suspended_processes(
        &self,
        target: &Target,
        group: &str,
    ) -> Result<Vec<String>, OperationStatus> {
        let parameters = format!("AutoScalingGroupNames.member.1={}", utf8_percent_encode(group, NON_ALPHANUMERIC));
        let reply = self.call(target, Service::AutoScaling, "DescribeAutoScalingGroups", &parameters).await?;
        Ok(xml::all_texts(&reply.body, "ProcessName"))
    }

    /// The group that would terminate the instance if it were stopped.
    pub(super) async fn group_that_terminates(
        &self,
        target: &Target,
        instance: &str,
    ) -> Result<Option<String>, OperationStatus> {
        let Some(Membership { group, .. }) =
            self.membership(target, instance).await?.filter(|it| it.state != "Standby")
        else {
            return Ok(None);
        };
        let suspended = self.suspended_processes(target, &group).await?;
        Ok(suspended.iter().all(|process| !PROCESSES_THAT_TERMINATE.contains(&process.as_str())).then_some(group))
    }
}
