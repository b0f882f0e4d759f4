//! What a cloud is asked besides the reboot: which instance a node is, and what has become of a request.

use super::case::Case;
use super::{Effect, Stop};
use crate::api::Repair;
use crate::model::time::Period;
use crate::model::{Attempt, Lookup, LookupError, Method, Outcome, ProviderRequest, Target};

const ASK_EVERY: Period = Period::seconds(5);
/// A lookup that keeps failing is made less and less often, down to this.
const ASK_AT_LEAST_EVERY: Period = Period::minutes(5);

impl<'a> Case<'a> {
    pub fn lookup(&self, method: Method) -> Option<&'a Lookup> {
        let lookup = self.pass.snapshot.lookups.get(self.name)?.get(&method)?;
        (lookup.target == Target::of(self.name, self.node)).then_some(lookup)
    }

    /// Whether the method's lookup is current. If not, it is made.
    pub fn look_up(&self, method: Method) -> bool {
        let current = |lookup: &Lookup| {
            let pause = Period::between(lookup.first_at, lookup.at).clamp(ASK_EVERY, ASK_AT_LEAST_EVERY);
            !matches!(lookup.instance, Err(LookupError::Other(_))) || !self.pass.due(lookup.at + pause)
        };
        if !method.is_cloud() || self.lookup(method).is_some_and(current) {
            return true;
        }
        let call = ProviderRequest {
            target: Target::of(self.name, self.node),
            attempt: Attempt { method, ..Attempt::default() },
        };
        self.pass.push(Effect::AskCloud(Box::new(call)));
        false
    }

    /// No node is marked or rebooted until each cloud has been asked about it. This comes once it is the node's turn,
    /// so that a storm of faults is no storm of requests.
    pub fn instances_known(&self) -> Result<(), Stop> {
        let unknown = self.policy.reboot.methods.iter().filter(|method| self.lookup(**method).is_none());
        if unknown.filter(|method| !self.look_up(**method)).count() > 0 { Err(Stop::Busy) } else { Ok(()) }
    }

    /// A cloud has no idempotency key, so a request is followed through its job or its instance, and never repeated.
    pub fn follow_at_cloud(&mut self, repair: &mut Repair, attempt: &Attempt) {
        let reply = self.pass.snapshot.replies.get(self.name).filter(|reply| reply.sent_at == attempt.sent_at);
        let newer = reply.filter(|reply| Some(reply.at) > attempt.replied_at);
        let stored = (attempt.outcome, &attempt.message, &attempt.progress);
        if let Some(news) =
            newer.filter(|new| (new.answer.outcome, &new.answer.message, &new.answer.progress) != stored)
        {
            return self.note_outcome(repair, news.answer.clone(), news.at);
        }
        let open =
            attempt.outcome == Outcome::Unknown || attempt.outcome == Outcome::Accepted && !attempt.job.is_empty();
        if open
            && reply.is_none_or(|reply| !reply.answer.is_final)
            && self.pass.due(reply.map_or(attempt.sent_at, |reply| reply.at) + ASK_EVERY)
        {
            self.pass.push(Effect::AskCloud(Box::new(ProviderRequest {
                target: self.target(repair),
                attempt: attempt.clone(),
            })));
        }
    }
}
