use jiff::Timestamp;

use super::*;
use crate::api::OpenFault;
use crate::model::fault::CNI;
use crate::policy::Policy;

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// A node that is probed every ten seconds, on the default policy.
struct Rig {
    restart_tracker: RestartTracker,
    policy: Policy,
    spec: NodeHealthSpec,
    verdicts: BTreeMap<&'static str, Reading>,
    seconds: u64,
    /// How far the wall clock has been moved.
    clock_step: jiff::SignedDuration,
    allowed: bool,
    /// What comes of each restart.
    end: fn() -> RestartEnd,
    /// Seconds and component.
    restarts: Vec<(u64, String)>,
}

impl Rig {
    fn new(policy: &str) -> Self {
        let discovered = [(KUBELET, "kubelet"), (CRI, "containerd")].map(|(fault, unit)| {
            (fault.into(), Discovered { component: Some(Component::Unit(unit.into())), ..Discovered::default() })
        });
        Self {
            restart_tracker: RestartTracker::new(Memory { discovered: discovered.into(), ..Memory::default() }),
            policy: Policy::parse(policy.as_bytes()).unwrap(),
            spec: NodeHealthSpec::default(),
            verdicts: [(KUBELET, Verdict::Pass), (CRI, Verdict::Pass), (CNI, Verdict::Unknown)]
                .map(|(fault, verdict)| (fault, verdict.because("seen")))
                .into(),
            seconds: 0,
            clock_step: jiff::SignedDuration::ZERO,
            allowed: true,
            end: || RestartEnd::Made,
            restarts: Vec::new(),
        }
    }

    fn set(&mut self, fault: &'static str, verdict: Verdict) -> &mut Self {
        self.read(fault, verdict.because("seen"))
    }

    fn read(&mut self, fault: &'static str, reading: Reading) -> &mut Self {
        self.verdicts.insert(fault, reading);
        self
    }

    /// Makes the network component a container.
    fn with_container(mut self) -> Self {
        let component = Some(Component::Container("cni".into()));
        self.restart_tracker.memory.discovered.insert(CNI.into(), Discovered { component, ..Discovered::default() });
        self
    }

    fn now(&self) -> Moment {
        let elapsed = Period::seconds(self.seconds);
        Moment { wall: START + elapsed + self.clock_step, uptime: Period::DAY + elapsed }
    }

    /// Runs the probes that begin before `seconds`.
    fn until(&mut self, seconds: u64) -> &mut Self {
        while self.seconds < seconds {
            let now = self.now();
            for (fault, reading) in &self.verdicts {
                let start_timeout = self.policy.base.faults[*fault].start_timeout;
                let allowed = Allowance { failures: self.policy.probes.failures, start_timeout };
                self.restart_tracker.observe(fault, reading.clone(), allowed, now);
            }
            let situation =
                Situation { policy: &self.policy.base, spec: &self.spec, may_restart: &|_| self.allowed, now };
            for Restart { id, component, .. } in self.restart_tracker.decide(&situation, || vec!["kernel: oops".into()])
            {
                self.restarts.push((self.seconds, component.name().into()));
                self.restart_tracker.returned(id, (self.end)(), Vec::new(), now);
            }
            self.seconds += 10;
        }
        self
    }

    fn probe(&self, fault: &str) -> Probe {
        let situation =
            Situation { policy: &self.policy.base, spec: &self.spec, may_restart: &|_| true, now: self.now() };
        self.restart_tracker.probes(&situation).into_iter().find(|probe| probe.fault == fault).unwrap()
    }

    fn restarts(&self) -> Vec<(u64, &str)> {
        self.restarts.iter().map(|(at, name)| (*at, name.as_str())).collect()
    }

    fn order(&mut self, fault: &str) -> &mut Self {
        self.spec
            .faults
            .push(OpenFault { restart_ordered_at: Some(self.now().wall), ..OpenFault::new(fault, START, START) });
        self
    }
}

#[test]
fn only_three_failures_in_a_row_make_a_fault_which_dates_from_the_first() {
    let mut rig = Rig::new("faults: {KubeletProblem: {restartAfter: 1ms}}");
    rig.until(10)
        .set(KUBELET, Verdict::Fail)
        .until(30)
        .set(KUBELET, Verdict::Pass)
        .until(40)
        .set(KUBELET, Verdict::Fail)
        .until(60);
    assert_eq!((rig.probe(KUBELET).state, rig.restarts()), (ProbeState::Healthy, vec![]));
    let probe = rig.until(70).probe(KUBELET);
    assert_eq!((probe.state, probe.since), (ProbeState::Faulty, START + Period::seconds(40)));
}

#[test]
fn the_restart_comes_at_the_threshold_with_its_evidence_and_is_seen_to_heal() {
    let mut rig = Rig::new("");
    rig.set(KUBELET, Verdict::Fail).until(60).set(KUBELET, Verdict::Pass).until(600);
    assert_eq!(rig.restarts(), [(50, "kubelet")]);
    let report = &rig.restart_tracker.memory.restarts[0];
    assert_eq!(
        (report.phase, report.message.as_str()),
        (Phase::Succeeded, "restarted kubelet (attempt 1 of 3); that healed it")
    );
    assert_eq!(report.evidence, ["KubeletProblem: seen", "kernel: oops"]);
}

#[test]
fn restarts_stop_at_the_limit_and_say_how_far_they_have_come() {
    let mut rig = Rig::new("");
    rig.set(KUBELET, Verdict::Fail);
    let progress = [110, 120, 230, 240].map(|seconds| rig.until(seconds).probe(KUBELET).restarts);
    let unhealed = Some(RestartProgress::Unhealed);
    assert_eq!(progress, [None, unhealed, unhealed, Some(RestartProgress::Spent)]);
    assert_eq!(rig.until(7200).restarts(), [(50, "kubelet"), (110, "kubelet"), (170, "kubelet")]);
}

#[test]
fn counts_survive_the_agents_restart_and_reset_after_ten_minutes_of_health() {
    for (healthy_for, restarts) in [(600, 3), (610, 6)] {
        let mut rig = Rig::new("");
        rig.set(KUBELET, Verdict::Fail).until(300);
        rig.restart_tracker = RestartTracker::new(
            serde_json::from_str(&serde_json::to_string(&rig.restart_tracker.memory).unwrap()).unwrap(),
        );
        rig.set(KUBELET, Verdict::Pass).until(300 + healthy_for).set(KUBELET, Verdict::Fail).until(2000);
        assert_eq!(rig.restarts.len(), restarts, "{healthy_for}s");
    }
}

#[test]
fn nothing_is_restarted_in_a_dry_run_or_while_held() {
    for (policy, allowed) in [("dryRun: true", true), ("restart: {enabled: false}", true), ("", false)] {
        let mut rig = Rig { allowed, ..Rig::new(policy) };
        assert_eq!(rig.set(KUBELET, Verdict::Fail).until(600).restarts(), [], "{policy}");
    }
}

#[test]
fn an_unknown_or_masked_component_is_no_fault() {
    for (verdict, progress) in [(Verdict::Unknown, None), (Verdict::Masked, Some(RestartProgress::Masked))] {
        let mut rig = Rig::new("");
        let probe = rig.set(KUBELET, verdict).until(600).probe(KUBELET);
        assert_eq!((probe.state, probe.restarts, rig.restarts()), (ProbeState::Unknown, progress, vec![]));
    }
    assert_eq!(Rig::new("").set(KUBELET, Verdict::Masked).order(KUBELET).until(600).restarts(), []);
}

#[test]
fn a_start_in_progress_gets_time_to_finish() {
    assert_eq!(
        Rig::new("").set(KUBELET, Verdict::Fail).until(40).set(KUBELET, Verdict::Starting).until(140).restarts(),
        [(130, "kubelet")]
    );
}

#[test]
fn the_runtime_is_restarted_before_the_kubelet() {
    let mut rig = Rig::new("");
    rig.set(KUBELET, Verdict::Fail).set(CRI, Verdict::Fail);
    assert_eq!(rig.until(120).restarts(), [(50, "containerd"), (110, "containerd"), (110, "kubelet")]);
}

#[test]
fn one_unit_behind_two_faults_has_one_clock_and_one_count() {
    let mut rig = Rig::new("");
    rig.restart_tracker
        .memory
        .discovered
        .values_mut()
        .for_each(|discovered| discovered.component = Some(Component::Unit("k3s".into())));
    rig.set(KUBELET, Verdict::Fail).set(CRI, Verdict::Fail);
    assert_eq!(rig.until(600).restarts(), [(50, "k3s"), (110, "k3s"), (170, "k3s")]);
    assert_eq!(rig.probe(KUBELET).restarts, Some(RestartProgress::Spent));
}

#[test]
fn an_order_is_obeyed_unless_the_probe_disputes_it() {
    let trusting = "faults: {KubeletProblem: {trustAlerts: true}}";
    for (policy, verdict, restarts) in [("", Verdict::Alive, 1), ("", Verdict::Pass, 0), (trusting, Verdict::Pass, 1)] {
        assert_eq!(Rig::new(policy).set(KUBELET, verdict).until(50).order(KUBELET).until(100).restarts.len(), restarts);
    }
}

#[test]
fn an_order_for_a_component_that_is_not_there_is_recorded_as_skipped_once() {
    let mut rig = Rig::new("");
    rig.until(50).order(CNI).until(600);
    let phases: Vec<_> = rig.restart_tracker.memory.restarts.iter().map(|report| report.phase).collect();
    assert_eq!((phases, rig.probe(CNI).restarts), (vec![Phase::Skipped], Some(RestartProgress::Spent)));
}

#[test]
fn a_step_of_the_wall_clock_moves_no_timer() {
    for minutes in [-30, 30] {
        let mut rig = Rig::new("");
        rig.set(KUBELET, Verdict::Fail).until(20).clock_step = jiff::SignedDuration::from_mins(minutes);
        rig.until(70).clock_step *= 2;
        assert_eq!(rig.until(600).restarts(), [(50, "kubelet"), (110, "kubelet"), (170, "kubelet")], "{minutes}");
        assert_eq!(rig.probe(KUBELET).restarts, Some(RestartProgress::Spent));
    }
}

#[test]
fn an_order_is_obeyed_and_its_failure_reported_whatever_the_wall_clock_says() {
    let mut rig = Rig { clock_step: jiff::SignedDuration::from_mins(-30), ..Rig::new("") };
    rig.set(KUBELET, Verdict::Alive).until(50).order(KUBELET).until(120);
    assert_eq!((rig.restarts()[0], rig.probe(KUBELET).restarts), ((50, "kubelet"), Some(RestartProgress::Unhealed)));
}

#[test]
fn a_slow_start_is_no_fault_until_its_time_is_up() {
    let mut rig = Rig::new("").with_container();
    rig.set(CNI, Verdict::Pass).until(10).set(CNI, Verdict::Starting).until(670);
    assert_eq!((rig.probe(CNI).state, rig.restarts()), (ProbeState::Unknown, vec![]));
    assert_eq!(rig.until(730).restarts(), [(720, "cni")]);
}

#[test]
fn a_restart_is_judged_only_once_the_start_has_had_its_time() {
    let mut rig = Rig::new("").with_container();
    rig.set(CNI, Verdict::Fail).until(60).set(CNI, Verdict::Starting).until(600).set(CNI, Verdict::Pass).until(700);
    assert_eq!((rig.restarts(), rig.restart_tracker.memory.restarts[0].phase), (vec![(50, "cni")], Phase::Succeeded));
}

#[test]
fn a_crash_loop_is_a_fault_although_it_is_often_starting() {
    let mut rig = Rig::new("");
    for round in 1..10 {
        rig.set(KUBELET, Verdict::Fail).until(round * 30 - 20).set(KUBELET, Verdict::Starting).until(round * 30);
    }
    assert_eq!((rig.probe(KUBELET).state, rig.restarts()[0]), (ProbeState::Faulty, (60, "kubelet")));
}

#[test]
fn a_component_is_borne_with_for_as_long_as_its_own_liveness_probe_does() {
    let mut rig = Rig::new("").with_container();
    rig.read(CNI, Reading { tolerance: Period::seconds(300), ..Verdict::Fail.because("seen") });
    assert_eq!(rig.until(310).restarts(), [(300, "cni")]);
}

#[test]
fn an_order_waits_for_a_unit_that_has_just_started() {
    let mut rig = Rig::new("");
    rig.set(KUBELET, Verdict::Alive).until(500);
    rig.read(KUBELET, Reading { just_started: true, ..Verdict::Alive.because("seen") }).order(KUBELET);
    assert_eq!(rig.until(600).restarts(), [(590, "kubelet")]);
}

#[test]
fn an_order_does_not_stop_a_container_that_is_excused_or_could_not_start_again() {
    let policy = "faults: {KubeletProblem: {restartAfter: never}}";
    for (container, kubelet, restarts) in [
        (Verdict::Excused, Verdict::Pass, 0),
        (Verdict::Alive, Verdict::Fail, 0),
        (Verdict::Alive, Verdict::Masked, 0),
        (Verdict::Alive, Verdict::Pass, 1),
    ] {
        let mut rig = Rig::new(policy).with_container();
        rig.set(CNI, container).set(KUBELET, kubelet).order(CNI).until(50);
        assert_eq!(rig.restarts.len(), restarts, "{container:?}, {kubelet:?}");
    }
}

#[test]
fn a_restart_that_is_called_off_costs_no_attempt_and_leads_to_no_reboot() {
    let mut rig = Rig { end: || RestartEnd::CalledOff("it has just been started"), ..Rig::new("") };
    rig.set(KUBELET, Verdict::Fail).until(300);
    assert_eq!((rig.restarts.len(), rig.probe(KUBELET).restarts), (5, None));
    assert_eq!(rig.restart_tracker.memory.restarts[0].message, "did not restart kubelet; it has just been started");
}

#[test]
fn a_restart_that_the_agents_own_policy_forbids_is_reported_as_such() {
    let mut rig = Rig::new("restart: {enabled: false}");
    assert_eq!(&*rig.until(50).probe(KUBELET).cannot_restart, "");
    let probe = rig.set(KUBELET, Verdict::Fail).until(100).probe(KUBELET);
    assert_eq!(&*probe.cannot_restart, "its policy has no restart for this fault");
}

#[test]
fn an_order_from_during_an_outage_does_not_cut_short_the_time_to_come_back() {
    let mut rig = Rig::new("").with_container();
    rig.set(CNI, Verdict::Excused).until(500).order(CNI).until(600).set(CNI, Verdict::Fail).until(660);
    assert_eq!(rig.restarts(), [(650, "cni")]);
}

#[test]
fn failed_restarts_lead_to_no_reboot_while_a_persons_start_has_its_time() {
    let mut rig = Rig::new("");
    rig.order(KUBELET).set(KUBELET, Verdict::Fail).until(300).set(KUBELET, Verdict::Masked).until(400);
    assert_eq!(rig.set(KUBELET, Verdict::Starting).until(480).probe(KUBELET).restarts, None);
    assert_eq!(rig.until(600).probe(KUBELET).restarts, Some(RestartProgress::Spent));
}

#[test]
fn the_start_that_follows_an_overdue_one_gets_its_whole_time() {
    let mut rig = Rig::new("faults: {KubeletProblem: {startTimeout: 5m}}");
    assert_eq!(rig.set(KUBELET, Verdict::Starting).until(700).restarts(), [(350, "kubelet"), (660, "kubelet")]);
}
