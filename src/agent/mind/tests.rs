use super::*;
use crate::agent::probe::Verdict;
use crate::agent::track::Allowance;
use crate::api::RebootOrder;
use crate::plan::{Health, Node, Stored};

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// An agent on a healthy node, with reboots on.
struct Rig {
    mind: Mind,
    policy: Policy,
    /// The API server is away.
    cut_off: bool,
    writes: usize,
}

impl Rig {
    fn new() -> Self {
        let policy = Policy::parse(b"reboot: {enabled: true}").unwrap();
        let mut mind = Mind { boot_id: "boot".into(), ..Mind::default() };
        let spec = NodeHealthSpec { node_uid: "uid".into(), ..NodeHealthSpec::default() };
        mind.view.node = Some(Node { uid: "uid".into(), ..Node::default() });
        mind.view.health = Some(Some(Stored { version: 1, value: Health { spec, ..Health::default() } }));
        mind.view.pool = Some(Default::default());
        mind.view.cluster = Some(Default::default());
        for fault in policy.base.faults.keys() {
            let allowed = Allowance { failures: 3, start_timeout: Period::ZERO };
            mind.healer.observe(fault, Verdict::Pass.because(""), allowed, Moment::default());
        }
        Self { mind, policy, cut_off: false, writes: 0 }
    }

    fn health(&mut self) -> &mut Health {
        &mut self.mind.view.health.as_mut().unwrap().as_mut().unwrap().value
    }

    fn order(&mut self, announce_steps: bool) {
        let (repair, fault, node_uid, boot_id) = ("repair".into(), SYSTEMD.into(), "uid".into(), "boot".into());
        let expires_at = START + Period::minutes(5);
        let order = RebootOrder { repair, fault, node_uid, boot_id, expires_at, announce_steps };
        self.health().spec.reboot_order = Some(Box::new(order));
        self.health().spec.repair = Some(Box::new(crate::api::Repair { id: "repair".into(), ..Default::default() }));
    }

    /// Decides once, and stores the report.
    fn decide(&mut self, now: Moment) -> Option<Rung> {
        let Decisions { rung, write, .. } = self.mind.decide(&self.policy, now, Vec::new);
        if let (Some(Write::Report(_, report)), false) = (write, self.cut_off) {
            self.health().agent = Some(report);
            self.writes += 1;
        }
        rung.map(|(rung, _)| rung)
    }

    /// Decides each second, and returns the steps taken, each with its second and the step that was stored by then.
    fn steps(&mut self, seconds: std::ops::Range<u64>) -> Vec<(u64, Rung, u8)> {
        let mut steps = Vec::new();
        for second in seconds {
            let elapsed = Period::seconds(second);
            if let Some(rung) = self.decide(Moment { wall: START + elapsed, uptime: elapsed }) {
                steps.push((second, rung, self.health().agent.as_ref().unwrap().reboot_step));
            }
        }
        steps
    }
}

#[test]
fn each_later_step_of_a_reboot_is_stored_before_it_is_taken() {
    let mut rig = Rig::new();
    rig.order(true);
    assert_eq!(rig.steps(0..900), [(1, Rung::Orderly, 0), (102, Rung::Signal, 2), (203, Rung::Sysrq, 3)]);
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
    rig.mind.rung_failed(Rung::Orderly);
    assert_eq!(rig.steps(10..20), [(10, Rung::Signal, 0)]);
    // The news of an earlier step's failure does not cut this one short.
    rig.mind.rung_failed(Rung::Orderly);
    assert_eq!(rig.steps(20..100), []);
}

#[test]
fn a_clock_that_was_ahead_and_is_put_right_is_reported_once() {
    let mut rig = Rig::new();
    rig.decide(Moment { wall: START + Period::DAY, uptime: Period::ZERO });
    rig.steps(0..100);
    assert_eq!((rig.writes, rig.health().agent.as_ref().unwrap().written_at), (2, Some(START)));
}
