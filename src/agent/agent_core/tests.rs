use super::*;
use crate::agent::probe::Verdict;
use crate::agent::track::Allowance;
use crate::api::RebootOrder;
use crate::model::{Node, Versioned};
use crate::plan::Health;

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// An agent on a healthy node, with reboots on.
struct Rig {
    agent_core: AgentCore,
    policy: Policy,
    /// The API server is away.
    cut_off: bool,
    writes: usize,
}

impl Rig {
    fn new() -> Self {
        let policy = Policy::parse(b"reboot: {enabled: true}").unwrap();
        let mut agent_core = AgentCore { boot_id: "boot".into(), ..AgentCore::default() };
        let spec = NodeHealthSpec { node_uid: "uid".into(), ..NodeHealthSpec::default() };
        agent_core.view.node = Some(Node { uid: "uid".into(), ..Node::default() });
        agent_core.view.health = Some(Some(Versioned { version: 1, value: Health { spec, ..Health::default() } }));
        agent_core.view.pool = Some(Default::default());
        agent_core.view.cluster = Some(Default::default());
        for fault in policy.base.faults.keys() {
            let allowed = Allowance { failures: 3, start_timeout: Period::ZERO };
            agent_core.restart_tracker.observe(fault, Verdict::Pass.because(""), allowed, Moment::default());
        }
        Self { agent_core, policy, cut_off: false, writes: 0 }
    }

    fn health(&mut self) -> &mut Health {
        &mut self.agent_core.view.health.as_mut().unwrap().as_mut().unwrap().value
    }

    fn order(&mut self, announce_steps: bool) {
        let (repair, fault, node_uid, boot_id) = ("repair".into(), SYSTEMD.into(), "uid".into(), "boot".into());
        let expires_at = START + Period::minutes(5);
        let order = RebootOrder { repair, fault, node_uid, boot_id, expires_at, announce_steps };
        self.health().spec.reboot_order = Some(Box::new(order));
        self.health().spec.repair = Some(Box::new(crate::model::Repair { id: "repair".into(), ..Default::default() }));
    }

    /// Decides once, and stores the report.
    fn decide(&mut self, now: Moment) -> Option<RebootMechanism> {
        let Decisions { mechanism, write, .. } = self.agent_core.decide(&self.policy, now, Vec::new);
        if let (Some(Write::Report(_, report)), false) = (write, self.cut_off) {
            self.health().agent = Some(report);
            self.writes += 1;
        }
        mechanism.map(|(mechanism, _)| mechanism)
    }

    /// Decides each second, and returns the steps taken, each with its second and the step that was stored by then.
    fn steps(&mut self, seconds: std::ops::Range<u64>) -> Vec<(u64, RebootMechanism, u8)> {
        let mut steps = Vec::new();
        for second in seconds {
            let elapsed = Period::seconds(second);
            if let Some(mechanism) = self.decide(Moment { wall: START + elapsed, uptime: elapsed }) {
                steps.push((second, mechanism, self.health().agent.as_ref().unwrap().reboot_step));
            }
        }
        steps
    }
}

#[test]
fn each_later_step_of_a_reboot_is_stored_before_it_is_taken() {
    let mut rig = Rig::new();
    rig.order(true);
    assert_eq!(
        rig.steps(0..900),
        [(1, RebootMechanism::Orderly, 0), (102, RebootMechanism::Signal, 2), (203, RebootMechanism::Sysrq, 3)]
    );
}

#[test]
fn an_agent_that_is_cut_off_goes_on_only_if_no_other_method_follows() {
    for (another_follows, later_steps) in [(true, 0), (false, 2)] {
        let mut rig = Rig::new();
        rig.order(another_follows);
        assert_eq!(rig.steps(0..10).len(), 1);
        rig.cut_off = true;
        assert_eq!(rig.steps(10..900).len(), later_steps);
    }
}

#[test]
fn a_step_that_fails_leads_to_the_next_at_once() {
    let mut rig = Rig::new();
    rig.order(false);
    rig.steps(0..10);
    rig.agent_core.mechanism_failed(RebootMechanism::Orderly);
    assert_eq!(rig.steps(10..20), [(10, RebootMechanism::Signal, 0)]);
    // The news of an earlier step's failure does not cut this one short.
    rig.agent_core.mechanism_failed(RebootMechanism::Orderly);
    assert_eq!(rig.steps(20..100), []);
}

#[test]
fn a_clock_that_was_ahead_and_is_put_right_is_reported_once() {
    let mut rig = Rig::new();
    rig.decide(Moment { wall: START + Period::DAY, uptime: Period::ZERO });
    rig.steps(0..100);
    assert_eq!((rig.writes, rig.health().agent.as_ref().unwrap().written_at), (2, Some(START)));
}

#[test]
fn a_first_step_that_comes_long_after_the_claim_is_stored_before_it_is_taken() {
    let mut rig = Rig::new();
    rig.order(true);
    assert_eq!(rig.steps(0..1), []);
    assert_eq!(rig.health().agent.as_ref().unwrap().claimed, "repair");
    assert_eq!(rig.steps(220..230), [(221, RebootMechanism::Orderly, 1)]);
}
