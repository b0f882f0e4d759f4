//! Ordering the reboot (S10), and moving from one method to the next.

use super::case::Case;
use super::witness::ANSWER_WITHIN;
use super::{Key, RebootCall, Target, Wait};
use crate::api::{Attempt, Method, Outcome, Phase, RebootOrder, Repair, pool_object};
use crate::fault::Reason;
use crate::period::Period;

/// How long one request to an outside method may take.
pub const CALL_TIMEOUT: Period = Period::seconds(10);
/// With no reply by then, the controller that sent the request is gone.
const REPLY_LOST: Period = Period::seconds(15);
const FIRST_RETRY: Period = Period::seconds(1);
/// An unclaimed order is withdrawn long before this. It matters only if the controller is down, so it allows for skew.
const ORDER_LIFE: Period = Period::minutes(5);

impl Case<'_> {
    fn can_use(&self, method: Method) -> Result<(), String> {
        match method {
            Method::Agent => self.agent().map(drop).ok_or("no agent answers on the node".into()),
            Method::Webhook => Ok(()),
        }
    }

    /// A node that cannot be rebooted, or whose reboot could not be seen, is not drained.
    pub fn has_a_method(&self) -> Result<(), Wait> {
        if self.node.boot_id.is_empty() {
            return Err(Wait::new(
                Reason::NoRebootMethod,
                "the node reports no boot ID, so a reboot could not be verified",
            ));
        }
        let obstacle = |method: &Method| self.can_use(*method).err().map(|why| format!("{method}: {why}"));
        match self.policy.reboot.methods.iter().map(obstacle).collect::<Option<Vec<_>>>() {
            Some(all) => {
                Err(Wait::new(Reason::NoRebootMethod, format!("none of reboot.methods can work ({})", all.join("; "))))
            }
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
        if matches!(attempt.outcome, Outcome::Refused | Outcome::Skipped) && !attempt.uncertain
            || pass.due(attempt.at + self.policy.reboot.method_timeout)
        {
            return self.next_method(repair);
        }
        // Only the webhook has an idempotency key, which makes it safe to repeat a request that may have worked.
        let repeatable = attempt.outcome == Outcome::Deferred
            || attempt.outcome == Outcome::Unknown && attempt.method == Method::Webhook;
        if repeatable
            && pass.due(attempt.sent_at + FIRST_RETRY.backoff(attempt.sends))
            && self.still_allowed(repair).is_ok()
        {
            repair.status.attempts.pop();
            self.send(repair, attempt);
        }
    }

    pub fn take_reply(&mut self, repair: &mut Repair, sent: &Attempt) {
        let pass = self.pass;
        let claimed = self.last_report().filter(|report| report.claimed == repair.id);
        let reply = pass.world.replies.get(self.name).filter(|reply| reply.sent_at == sent.sent_at);
        let (outcome, message) = match (sent.method, claimed, reply) {
            (Method::Agent, Some(report), _) => {
                repair.status.evidence.extend(report.evidence.iter().cloned());
                (Outcome::Accepted, "the agent took the order".into())
            }
            (Method::Agent, None, _) if pass.due(sent.sent_at + ANSWER_WITHIN) => {
                self.spec.reboot_order = None;
                (Outcome::Refused, format!("the agent did not take the order within {ANSWER_WITHIN}"))
            }
            (Method::Agent, None, _) => return,
            (_, _, Some(reply)) => (reply.outcome, reply.message.clone()),
            (_, _, None) if pass.due(sent.sent_at + REPLY_LOST) => (Outcome::Unknown, "the reply was lost".into()),
            (_, _, None) => return,
        };
        repair.status.message = match outcome {
            Outcome::Accepted => format!("waiting for a new boot ID ({}: {message})", sent.method),
            _ => format!("{}: {message}", sent.method),
        };
        repair.status.attempts.pop();
        let uncertain = sent.uncertain || outcome == Outcome::Unknown;
        repair.status.attempts.push(Attempt { outcome, uncertain, message, ..sent.clone() });
    }

    fn next_method(&mut self, repair: &mut Repair) {
        let now = self.pass.now;
        for &method in &self.policy.reboot.methods {
            if repair.status.attempts.iter().any(|attempt| attempt.method == method) {
                continue;
            }
            // An operator who pauses wants no further reboot call. `verify.timeout` still ends the repair.
            if self.still_allowed(repair).is_err() {
                return;
            }
            let (outcome, message) = (Outcome::Skipped, String::new());
            let attempt = Attempt { method, at: now, sent_at: now, sends: 0, outcome, uncertain: false, message };
            match self.can_use(method) {
                Err(message) => repair.status.attempts.push(Attempt { message, ..attempt }),
                Ok(()) => {
                    self.log(repair, "RebootOrdered", &format!("reboot ordered through {method}"));
                    return self.send(repair, attempt);
                }
            }
        }
        if let Some(cause) = none_accepted(repair) {
            self.fail(repair, &cause);
        }
    }

    fn send(&mut self, repair: &mut Repair, attempt: Attempt) {
        let (now, method) = (self.pass.now, attempt.method);
        repair.status.attempts.push(Attempt {
            sent_at: now,
            sends: attempt.sends + 1,
            outcome: Outcome::Sent,
            ..attempt
        });
        // Nothing is rebooted on a stale view: the boot ID, the marks and the pauses are read again.
        self.extras.confirm.extend([Key::Node(self.name.into()), Key::Pool(pool_object(&repair.pool)), Key::Cluster]);
        let peers =
            self.pass.world.nodes.iter().filter(|(_, node)| self.node.control_plane && node.value.control_plane);
        self.extras.confirm.extend(peers.map(|(name, _)| Key::Node(name.clone())));
        let (id, fault, node_uid, boot_id) =
            (repair.id.clone(), repair.fault.clone(), self.node.uid.clone(), repair.boot_id.clone());
        self.spec.reboot_order = None;
        if method == Method::Agent {
            let order = RebootOrder { repair: id, fault, node_uid, boot_id, expires_at: now + ORDER_LIFE };
            self.spec.reboot_order = Some(Box::new(order));
        } else {
            let (node, provider_id, pool) = (self.name.into(), self.node.provider_id.clone(), repair.pool.clone());
            let target = Target { id, node, node_uid, provider_id, boot_id, pool, fault };
            self.extras.then = Some(RebootCall { method, sent_at: now, target });
        }
    }
}

/// Each method's cause of failure, unless one of them accepted.
pub fn none_accepted(repair: &Repair) -> Option<String> {
    let cause = |attempt: &Attempt| {
        (attempt.outcome != Outcome::Accepted).then(|| format!("{}: {}", attempt.method, attempt.message))
    };
    let causes = repair.status.attempts.iter().map(cause).collect::<Option<Vec<_>>>()?;
    Some(format!("no reboot method accepted ({})", causes.join("; ")))
}
