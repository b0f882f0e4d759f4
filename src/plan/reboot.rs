//! Ordering the reboot (S10), and moving from one method to the next.

use jiff::Timestamp;

use super::Key;
use super::case::Case;
use super::witness::ANSWER_WITHIN;
use crate::api::{RebootOrder, Repair, pool_object};
use crate::model::fault::UNREACHABLE;
use crate::model::text::clip;
use crate::model::time::Period;
use crate::model::{
    Attempt, LookupError, Method, OperationStatus, Outcome, Phase, ProviderRequest, Reason, Target, Wait,
};

/// With no reply by then, the controller that sent the request is gone.
const REPLY_LOST: Period = Period::seconds(15);
const FIRST_RETRY: Period = Period::seconds(1);
/// An unclaimed order is withdrawn long before this. It matters only if the controller is down, so it allows for skew.
const ORDER_LIFE: Period = Period::minutes(5);

impl Case<'_> {
    /// The node's instance, if the method needs one and it has been looked up.
    fn can_use(&self, method: Method) -> Result<String, String> {
        if method == Method::Agent {
            self.agent_would_reboot()?;
        }
        match self.lookup(method).map(|lookup| lookup.instance.clone()) {
            Some(Err(LookupError::Hypernode)) => Err("the node is part of a hypernode".into()),
            Some(Err(LookupError::Other(why))) => Err(why),
            Some(Ok(instance)) => Ok(instance),
            None => Ok(String::new()),
        }
    }

    fn agent_would_reboot(&self) -> Result<(), String> {
        let report = self.agent().ok_or("no agent answers on the node")?;
        if let Some(abilities) = report.abilities.as_ref().filter(|abilities| !abilities.cannot_reboot.is_empty()) {
            return Err(format!("the agent would refuse, as {}", clip(&abilities.cannot_reboot, 200)));
        }
        if report.written_at.is_some_and(|at| !self.pass.due(at - ORDER_LIFE.half())) {
            return Err("the node's clock is minutes ahead, so its agent would take an order for an old one".into());
        }
        Ok(())
    }

    /// A node that cannot be rebooted, or whose reboot could not be seen, is not drained.
    pub fn has_a_method(&self) -> Result<(), Wait> {
        if self.node.boot_id.is_empty() {
            return Err(Wait::new(
                Reason::NoRebootMethod,
                "the node reports no boot ID, so a reboot could not be verified",
            ));
        }
        for (method, lookup) in self.policy.reboot.methods.iter().filter_map(|m| Some((*m, self.lookup(*m)?))) {
            if lookup.instance == Err(LookupError::Hypernode) {
                let message = format!("{method} shows it to be part of a hypernode, so a person has to mend it");
                return Err(Wait::new(Reason::Hypernode, message));
            }
            self.look_up(method);
        }
        let obstacle = |method: &Method| self.can_use(*method).err().map(|why| format!("{method}: {why}"));
        match self.policy.reboot.methods.iter().map(obstacle).collect::<Option<Vec<_>>>() {
            Some(all) => Err(Wait::new(
                Reason::NoRebootMethod,
                format!("none of reboot.methods can work ({}); mend one, or add another", all.join("; ")),
            )),
            None => Ok(()),
        }
    }

    pub fn order_reboot(&mut self, repair: &mut Repair) {
        self.count(repair);
        (repair.ordered_at, repair.status.phase) = (Some(self.pass.now), Phase::Rebooting);
        self.next_method(repair);
    }

    /// Follows the current attempt, while the boot ID is still the old one.
    pub fn follow_attempt(&mut self, repair: &mut Repair) {
        let pass = self.pass;
        let Some(attempt) = repair.status.attempts.last().cloned() else { return self.next_method(repair) };
        if attempt.outcome == Outcome::Sent {
            return self.take_reply(repair, &attempt);
        }
        let announced = self.last_report().filter(|report| report.claimed == repair.id).map(|it| it.reboot_step);
        if let Some(step) = announced.filter(|step| attempt.method == Method::Agent && *step > attempt.agent_step) {
            repair.status.attempts.pop();
            return repair.status.attempts.push(Attempt { agent_step: step, replied_at: Some(pass.now), ..attempt });
        }
        if matches!(attempt.outcome, Outcome::Refused | Outcome::Skipped | Outcome::Failed) && !attempt.uncertain
            || pass.due(self.last_act(&attempt) + self.policy.reboot.method_timeout)
        {
            return self.next_method(repair);
        }
        // Only the webhook has an idempotency key, which makes it safe to repeat a request that may have worked.
        let repeatable = attempt.outcome == Outcome::Deferred
            || attempt.outcome == Outcome::Unknown && attempt.method == Method::Webhook;
        if repeatable
            && !pass.due(attempt.at + self.policy.reboot.method_timeout)
            && pass.due(attempt.sent_at + FIRST_RETRY.backoff(attempt.sends))
            && self.still_allowed(repair).is_ok()
        {
            repair.status.attempts.pop();
            self.send(repair, attempt);
        } else if attempt.method.is_cloud() {
            self.follow_at_cloud(repair, &attempt);
        }
    }

    /// When the method may last have set off a reboot. Its time counts from there, so that the next method does not
    /// strike a machine that is booting.
    fn last_act(&self, attempt: &Attempt) -> Timestamp {
        if !attempt.may_have_acted() {
            return attempt.at;
        }
        if attempt.method != Method::Agent {
            return attempt.sent_at;
        }
        let last_heard = attempt.replied_at.unwrap_or(attempt.sent_at);
        // An older agent does not announce its steps, and takes them all within one `methodTimeout`.
        let announces = self.last_report().is_some_and(|report| report.abilities.is_some());
        if announces { last_heard } else { last_heard + self.policy.reboot.method_timeout }
    }

    pub fn take_reply(&mut self, repair: &mut Repair, sent: &Attempt) {
        let pass = self.pass;
        let claimed = self.last_report().filter(|report| report.claimed == repair.id);
        let reply = pass.snapshot.replies.get(self.name).filter(|reply| reply.sent_at == sent.sent_at);
        let answer = match (sent.method, claimed, reply) {
            (Method::Agent, Some(report), _) => {
                repair.status.evidence.extend(report.evidence.iter().cloned());
                OperationStatus::new(Outcome::Accepted, "the agent took the order")
            }
            (Method::Agent, None, _) if pass.due(sent.sent_at + ANSWER_WITHIN) => {
                self.spec.reboot_order = None;
                OperationStatus::new(
                    Outcome::Refused,
                    format!("the agent did not take the order within {ANSWER_WITHIN}"),
                )
            }
            (Method::Agent, None, _) => return,
            (_, _, Some(reply)) => reply.answer.clone(),
            (_, _, None) if pass.due(sent.sent_at + REPLY_LOST) => {
                OperationStatus::new(Outcome::Unknown, "the reply was lost")
            }
            (_, _, None) => return,
        };
        self.note_outcome(repair, answer, reply.map_or(pass.now, |reply| reply.at));
    }

    pub fn note_outcome(&self, repair: &mut Repair, answer: OperationStatus, at: Timestamp) {
        let Some(attempt) = repair.status.attempts.last_mut() else { return };
        attempt.uncertain |= answer.outcome == Outcome::Unknown;
        attempt.outcome = answer.outcome;
        attempt.message = answer.message;
        attempt.progress = answer.progress;
        attempt.replied_at = Some(at);
        attempt.request_id = answer.request_id;
        attempt.job = answer.job;
        let said = format!("{}: {}", attempt.label(), attempt.summary());
        repair.status.message =
            if answer.outcome == Outcome::Accepted { format!("waiting for a new boot ID ({said})") } else { said };
    }

    fn next_method(&mut self, repair: &mut Repair) {
        let now = self.pass.now;
        for &method in &self.policy.reboot.methods {
            let mut attempt =
                Attempt { method, at: now, sent_at: now, outcome: Outcome::Skipped, ..Attempt::default() };
            match repair.status.attempts.iter().rfind(|earlier| earlier.method == method) {
                None => {}
                // What refused an orderly reboot would refuse a forced one too.
                Some(soft) if method.has_hard_reboot() && !soft.hard && soft.may_have_acted() => attempt.hard = true,
                Some(_) => continue,
            }
            // An operator who pauses wants no further reboot call. `verify.timeout` still ends the repair.
            if self.still_allowed(repair).is_err() || !self.look_up(method) {
                return;
            }
            match self.can_use(method) {
                Err(message) => repair.status.attempts.push(Attempt { message, ..attempt }),
                Ok(_) if method == Method::Agent && repair.fault == UNREACHABLE => {
                    let message = "a silent node is rebooted only from outside".into();
                    repair.status.attempts.push(Attempt { message, ..attempt });
                }
                Ok(instance) => {
                    self.log(repair, "RebootOrdered", &format!("reboot ordered through {}", attempt.label()));
                    return self.send(repair, Attempt { instance, ..attempt });
                }
            }
        }
        if let Some(cause) = none_accepted(repair) {
            self.fail(repair, &cause);
        }
    }

    pub fn target(&self, repair: &Repair) -> Target {
        let Repair { id, boot_id, pool, fault, .. } = repair.clone();
        Target { id, boot_id, pool, fault, ..Target::of(self.name, self.node) }
    }

    fn send(&mut self, repair: &mut Repair, attempt: Attempt) {
        let now = self.pass.now;
        let attempt = Attempt { sent_at: now, sends: attempt.sends + 1, outcome: Outcome::Sent, ..attempt };
        repair.status.attempts.push(attempt.clone());
        // Nothing is rebooted on a stale snapshot: the boot ID, the marks and the pauses are read again.
        self.options.confirm.extend([Key::Node(self.name.into()), Key::Pool(pool_object(&repair.pool)), Key::Cluster]);
        let peers =
            self.pass.snapshot.nodes.iter().filter(|(_, node)| self.node.control_plane && node.value.control_plane);
        self.options.confirm.extend(peers.map(|(name, _)| Key::Node(name.clone())));
        let target = self.target(repair);
        self.spec.reboot_order = None;
        if attempt.method == Method::Agent {
            let Target { id, fault, node_uid, boot_id, .. } = target;
            let announce_steps = self.policy.reboot.methods.last() != Some(&Method::Agent);
            let expires_at = now + ORDER_LIFE;
            let order = RebootOrder { repair: id, fault, node_uid, boot_id, expires_at, announce_steps };
            self.spec.reboot_order = Some(Box::new(order));
        } else {
            self.options.then = Some(Box::new(ProviderRequest { target, attempt }));
        }
    }
}

/// Each method's cause of failure, unless one of them accepted.
pub fn none_accepted(repair: &Repair) -> Option<String> {
    let cause = |attempt: &Attempt| {
        (attempt.outcome != Outcome::Accepted).then(|| format!("{}: {}", attempt.label(), attempt.summary()))
    };
    let causes = repair.status.attempts.iter().map(cause).collect::<Option<Vec<_>>>()?;
    Some(format!("no reboot method accepted ({})", causes.join("; ")))
}
