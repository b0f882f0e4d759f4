//! The `aws` method: reboots an EC2 instance, stops and starts it, or has its Auto Scaling group replace it.
//!
//! None of these calls has an idempotency key or a job to follow, so each is followed through the instance's state.

mod api;
mod credentials;
mod group;
mod signer;
mod xml;

use futures::future::BoxFuture;

use self::api::Service;
use super::exchange::Exchange;
use super::{Progress, Provider};
use crate::api::INSTANCE_ANNOTATION;
use crate::model::ids::is_id;
use crate::model::{Call, LookupError, OperationStatus, Outcome, ProviderRequest, Step, Target};
use crate::policy::Aws;

fn instance_of(target: &Target) -> Result<&str, LookupError> {
    let from_provider = || target.provider_id.strip_prefix("aws://")?.rsplit('/').next();
    let (named, id) = match target.instance_id.as_str() {
        "" => (&target.provider_id, from_provider()),
        id => (&target.instance_id, Some(id)),
    };
    id.filter(|id| id.starts_with("i-") && is_id(id)).ok_or_else(|| {
        let fix = match target.action {
            Step::Reboot => format!("set the annotation {INSTANCE_ANNOTATION} to its ID"),
            _ => "only the provider ID counts for this step".into(),
        };
        LookupError::Other(format!("`{named}` names no EC2 instance; {fix}"))
    })
}

impl Provider for Aws {
    fn locate<'a>(&'a self, target: &'a Target) -> BoxFuture<'a, Result<String, LookupError>> {
        Box::pin(self.find_instance(target))
    }

    fn start<'a>(&'a self, request: &'a ProviderRequest) -> BoxFuture<'a, Result<OperationStatus, OperationStatus>> {
        Box::pin(self.order(request))
    }

    fn poll<'a>(&'a self, request: &'a ProviderRequest) -> BoxFuture<'a, Result<Option<Progress>, OperationStatus>> {
        Box::pin(self.progress(request))
    }
}

fn state_of(described: &Exchange) -> String {
    xml::text(&described.body, &["instanceState", "name"]).unwrap_or("unknown in this region".into())
}

/// A node chooses its own provider ID, so EC2's account of the instance must name the node too.
fn is_the_node(described: &Exchange, instance: &str, target: &Target) -> bool {
    let is_its_name = |name: String| !name.is_empty() && (*target.node == name || target.addresses.contains(&name));
    let mut names =
        ["privateDnsName", "privateIpAddress"].into_iter().filter_map(|key| xml::text(&described.body, &[key]));
    target.node.split('.').next() == Some(instance) || names.any(is_its_name)
}

fn refuse<T>(why: String) -> Result<T, LookupError> {
    Err(LookupError::Other(why))
}

impl Aws {
    async fn ec2(
        &self,
        target: &Target,
        action: &str,
        instance: &str,
        more: &str,
    ) -> Result<Exchange, OperationStatus> {
        self.call(target, Service::Ec2, action, &format!("InstanceId.1={instance}{more}")).await
    }

    async fn find_instance(&self, target: &Target) -> Result<String, LookupError> {
        let instance = instance_of(target)?;
        // EC2 accepts the reboot of a terminated instance, and does nothing.
        let described = self.ec2(target, "DescribeInstances", instance, "").await?;
        let state = state_of(&described);
        if state != "running" {
            return refuse(format!(
                "instance {instance} is {state}, and only a running one is {}",
                target.action.participle()
            ));
        }
        if target.action.is_beyond_reboot() && !is_the_node(&described, instance, target) {
            return refuse(format!(
                "instance {instance} has neither the node's name nor its address, so it is another machine"
            ));
        }
        match target.action {
            Step::PowerCycle => self.check_can_be_stopped(target, instance, &described).await?,
            Step::Replace => self.check_would_be_replaced(target, instance).await?,
            _ => drop(self.ec2(target, "RebootInstances", instance, "&DryRun=true").await?),
        }
        Ok(instance.into())
    }

    async fn check_can_be_stopped(
        &self,
        target: &Target,
        instance: &str,
        described: &Exchange,
    ) -> Result<(), LookupError> {
        if xml::text(&described.body, &["instanceLifecycle"]).is_some_and(|kind| kind == "spot") {
            return Err(LookupError::Impossible(format!(
                "instance {instance} is a Spot Instance, which may not start again"
            )));
        }
        if let Some(group) = self.group_that_terminates(target, instance).await? {
            return Err(LookupError::Impossible(format!(
                "the Auto Scaling group {group} would terminate the instance if it were stopped"
            )));
        }
        for action in ["StopInstances", "StartInstances"] {
            self.ec2(target, action, instance, "&DryRun=true").await?;
        }
        Ok(())
    }

    async fn check_would_be_replaced(&self, target: &Target, instance: &str) -> Result<(), LookupError> {
        let Some(group::Membership { group, state }) = self.membership(target, instance).await? else {
            return refuse(format!("instance {instance} is in no Auto Scaling group, so nothing would replace it"));
        };
        if state != "InService" {
            return refuse(format!("instance {instance} is {state} in its Auto Scaling group {group}"));
        }
        if self.suspended_processes(target, &group).await?.iter().any(|process| process == "Launch") {
            return refuse(format!("the Auto Scaling group {group} has suspended Launch, so it would add no instance"));
        }
        Ok(())
    }

    async fn order(
        &self,
        ProviderRequest { target, attempt }: &ProviderRequest,
    ) -> Result<OperationStatus, OperationStatus> {
        let instance = &attempt.instance;
        Ok(match attempt.call {
            // EC2 forces the reboot by itself after a few minutes.
            Call::Reboot => {
                self.ec2(target, "RebootInstances", instance, "").await?.answer("EC2 has queued the reboot")
            }
            Call::PowerOff => {
                self.ec2(target, "StopInstances", instance, "&Force=true").await?.answer("EC2 is stopping it")
            }
            Call::PowerOn => self.ec2(target, "StartInstances", instance, "").await?.answer("EC2 is starting it"),
            Call::Replace => {
                let parameters = format!("InstanceId={instance}&ShouldDecrementDesiredCapacity=false");
                let reply = self.call(target, Service::AutoScaling, "TerminateInstanceInAutoScalingGroup", &parameters);
                reply.await?.answer("its Auto Scaling group is terminating it")
            }
            Call::PowerCycle | Call::Reset => OperationStatus::new(Outcome::Refused, "EC2 has no such call"),
        })
    }

    async fn progress(
        &self,
        ProviderRequest { target, attempt }: &ProviderRequest,
    ) -> Result<Option<Progress>, OperationStatus> {
        if attempt.call == Call::Reboot {
            return Ok(None);
        }
        let state = state_of(&self.ec2(target, "DescribeInstances", &attempt.instance, "").await?);
        let news = format!("the instance is {state}");
        Ok(Some(match (attempt.call, state.as_str()) {
            (Call::PowerOff, "stopped") | (Call::PowerOn, "running") | (Call::Replace, "terminated") => {
                Progress::done(news)
            }
            (Call::PowerOff, "stopping") | (Call::PowerOn, "pending") | (Call::Replace, "shutting-down") => {
                Progress::running(news)
            }
            (Call::PowerOff, "shutting-down" | "terminated") => Progress::failed(news),
            // A lifecycle hook can keep the instance running for a long time.
            (Call::Replace, _) => match self.membership(target, &attempt.instance).await? {
                Some(member) if member.state == "InService" => Progress::unchanged(attempt, news),
                Some(member) => Progress::running(format!("the instance is {} in its group", member.state)),
                None => Progress::running("the instance has left its group"),
            },
            _ => Progress::unchanged(attempt, news),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::api::region_of;
    use super::*;

    #[test]
    fn the_instance_and_the_region_come_from_the_provider_id_and_are_never_guessed() {
        for (provider_id, annotation, instance, region) in [
            ("aws:///eu-west-1b/i-0ab", "", Some("i-0ab"), Some("eu-west-1")),
            ("aws:///us-gov-west-1-bos-1a/i-0ab", "i-1cd", Some("i-1cd"), Some("us-gov-west-1")),
            ("aws:////i-0ab", "", Some("i-0ab"), None),
            ("aws:///eu-west-1b/0123/fargate-ip-10-0-0-1", "", None, Some("eu-west-1")),
            ("aws:////i-0ab", "i-1&InstanceId.2=i-2", None, None),
            ("gce://project/zone/i-0ab", "", None, None),
            ("", "", None, None),
        ] {
            let target =
                Target { provider_id: provider_id.into(), instance_id: annotation.into(), ..Target::default() };
            assert_eq!((instance_of(&target).ok(), region_of(provider_id)), (instance, region), "{provider_id}");
        }
    }
}
