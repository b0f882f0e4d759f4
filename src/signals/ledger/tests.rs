use super::*;
use crate::api::Ask;

/// One node's ledger, with times in seconds.
#[derive(Default)]
struct Ledger {
    spec: NodeHealthSpec,
    heard: Heard,
    now: Timestamp,
}

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + seconds).unwrap()
}

impl Ledger {
    fn enter(&mut self, now: i64, key: &str, start: i64, end: Option<i64>) -> Result<(), &'static str> {
        self.now = at(now);
        let (starts_at, ends_at) = (Some(at(start)), end.map(at));
        let report = Report { key: key.into(), fault: "F".into(), summary: String::new(), starts_at, ends_at };
        record(&mut self.spec, &mut self.heard, &[report], &Alerts::default(), self.now)[0]
    }

    fn fire(&mut self, now: i64, key: &str, start: i64) -> &mut Self {
        self.enter(now, key, start, None).unwrap();
        self
    }

    fn resolve(&mut self, now: i64, key: &str, start: i64, end: i64) -> &mut Self {
        self.enter(now, key, start, Some(end)).unwrap();
        self
    }

    fn onset(&self) -> Option<Timestamp> {
        onset(&self.spec, "F", &self.heard, &Alerts::default(), self.now)
    }
}

#[test]
fn a_repeat_keeps_the_onset_and_changes_nothing_stored() {
    let mut ledger = Ledger::default();
    let stored = ledger.fire(5, "a", 0).spec.clone();
    assert_eq!(ledger.fire(35, "a", 0).fire(604, "a", 0).spec, stored);
    assert_eq!(ledger.fire(605, "a", 0).spec.alerts[0].seen_at, at(605));
    assert_eq!(ledger.onset(), Some(at(0)));
}

#[test]
fn a_later_start_is_a_new_clock_even_if_the_resolve_was_lost() {
    assert_eq!(Ledger::default().fire(0, "a", 0).fire(30, "a", 25).onset(), Some(at(25)));
}

#[test]
fn a_fault_ends_with_the_last_of_its_alerts() {
    let mut ledger = Ledger::default();
    assert_eq!(ledger.fire(0, "a", 0).fire(10, "b", 10).resolve(20, "a", 0, 20).onset(), Some(at(0)));
    assert_eq!(ledger.resolve(30, "b", 10, 30).onset(), None);
}

#[test]
fn late_and_doubled_notifications_neither_reopen_nor_end_a_fault() {
    let mut ledger = Ledger::default();
    ledger.resolve(20, "a", 0, 20).resolve(21, "a", 0, 20);
    assert_eq!(ledger.enter(25, "a", 0, None), Err("it has already resolved"));
    assert_eq!(ledger.enter(25, "a", 19, None), Err("it has already resolved"));
    assert_eq!(ledger.onset(), None);
    ledger.fire(30, "a", 20);
    assert_eq!(ledger.enter(31, "a", 0, Some(20)), Err("it resolves an earlier occurrence"));
    assert_eq!(ledger.fire(32, "a", 0).onset(), Some(at(20)));
}

#[test]
fn an_alert_that_keeps_firing_after_its_resolve_reopens_with_a_new_clock() {
    let mut ledger = Ledger::default();
    ledger.fire(0, "a", 0).resolve(20, "a", 0, 20);
    assert!(ledger.enter(199, "a", 0, None).is_err());
    assert_eq!(ledger.fire(200, "a", 0).onset(), Some(at(155)));
}

#[test]
fn the_clock_runs_on_when_a_label_changes_but_not_across_a_gap() {
    assert_eq!(Ledger::default().fire(0, "a", 0).resolve(60, "a", 0, 60).fire(70, "b", 60).onset(), Some(at(0)));
    assert_eq!(Ledger::default().fire(0, "a", 0).fire(60, "b", 60).resolve(70, "a", 0, 60).onset(), Some(at(0)));
    assert_eq!(Ledger::default().fire(0, "a", 0).fire(61, "b", 61).resolve(70, "a", 0, 60).onset(), Some(at(61)));
}

#[test]
fn a_start_counts_at_most_45_seconds_back_and_never_ahead() {
    for (start, onset) in [(-36_000, -45), (-44, -44), (3600, 0)] {
        assert_eq!(Ledger::default().fire(0, "a", start).fire(30, "a", start).onset(), Some(at(onset)));
    }
}

#[test]
fn an_alert_that_has_gone_unheard_lends_its_onset_to_no_other() {
    let mut ledger = Ledger::default();
    assert_eq!(ledger.fire(0, "a", 0).fire(89, "b", 89).onset(), Some(at(0)));
    assert_eq!(ledger.fire(90, "b", 89).onset(), Some(at(89)));
    assert_eq!(ledger.resolve(100, "a", 0, 100).onset(), Some(at(89)));
}

#[test]
fn a_request_for_a_witness_is_answered_once() {
    let mut ledger = Ledger::default();
    ledger.fire(0, "a", 0).fire(30, "a", 0).spec.ask = Some(Ask { nonce: 1, at: at(40), since: at(40) });
    renew(&mut ledger.spec, &ledger.heard, &Alerts::default(), at(120));
    assert_eq!(ledger.spec.alerts[0].seen_at, at(0), "what it heard is no longer fresh");
    renew(&mut ledger.spec, &ledger.heard, &Alerts::default(), at(40));
    assert_eq!(ledger.spec.alerts[0].seen_at, at(30));
    assert_eq!(ledger.fire(40, "a", 0).fire(90, "a", 0).spec.alerts[0].seen_at, at(40));
}

#[test]
fn a_fault_keeps_a_bounded_number_of_alerts_and_drops_stale_ones_first() {
    let mut ledger = Ledger::default();
    (0..MAX_ALERTS_PER_FAULT).for_each(|key| ledger.enter(0, &key.to_string(), 0, None).unwrap());
    assert_eq!(ledger.enter(89, "more", 89, None), Err("this fault already has too many alerts"));
    assert_eq!(ledger.fire(90, "more", 89).spec.alerts.len(), MAX_ALERTS_PER_FAULT);
}

#[test]
fn what_was_heard_is_forgotten_with_its_alert() {
    let mut ledger = Ledger::default();
    ledger.fire(0, "a", 0).fire(0, "b", 0).fire(10, "a", 0).fire(10, "b", 0).resolve(20, "a", 0, 20);
    assert!(ledger.fire(30, "b", 0).heard.keys().eq(["b"]));
}

#[test]
fn a_resolve_whose_write_was_lost_hands_on_the_same_onset_when_it_is_entered_again() {
    let mut ledger = Ledger::default();
    let stored = ledger.fire(0, "a", 0).fire(200, "a", 0).fire(200, "b", 200).spec.clone();
    let first = ledger.resolve(210, "a", 0, 210).spec.clone();
    ledger.spec = stored;
    assert_eq!(ledger.resolve(210, "a", 0, 210).spec, first);
    assert_eq!(ledger.onset(), Some(at(0)));
}

#[test]
fn a_report_with_no_start_is_about_the_occurrence_that_is_known() {
    let mut ledger = Ledger::default();
    let mut startless = |now, ends_at: Option<i64>| {
        let report = Report {
            key: "a".into(),
            fault: "F".into(),
            summary: String::new(),
            starts_at: None,
            ends_at: ends_at.map(at),
        };
        record(&mut ledger.spec, &mut ledger.heard, &[report], &Alerts::default(), at(now))[0].unwrap();
        ledger.spec.alerts[0].starts_at
    };
    let starts = [
        startless(0, None),
        startless(10, None),
        startless(20, Some(20)),
        startless(25, Some(20)),
        startless(30, None),
    ];
    assert_eq!(starts, [0, 0, 0, 0, 30].map(at));
}

#[test]
fn the_resolve_of_a_later_occurrence_replaces_the_earlier_one() {
    let mut ledger = Ledger::default();
    let alert = &ledger.fire(0, "a", 0).resolve(60, "a", 40, 60).spec.alerts[0];
    assert_eq!((alert.starts_at, alert.since), (at(40), at(40)));
}

#[test]
fn only_a_repeat_that_need_not_be_stored_takes_the_short_cut() {
    let mut ledger = Ledger::default();
    ledger.fire(0, "a", 0).fire(10, "a", 0);
    let repeats = |fault, key, start| repeated(&ledger.spec, fault, key, Some(at(start)), None).is_some();
    assert!(repeats("F", "a", 0) && !repeats("F", "a", 1) && !repeats("G", "a", 0) && !repeats("F", "b", 0));
    assert_eq!(repeated(&ledger.spec, "F", "a", Some(at(0)), Some(at(20))), None);

    let noted = |spec: &NodeHealthSpec, now| {
        let mut heard = ledger.heard.clone();
        (note_repeat(spec, &mut heard, &spec.alerts[0], &Alerts::default(), at(now)), heard["a"])
    };
    assert_eq!(noted(&ledger.spec, 599), (true, at(599)));
    let asked = NodeHealthSpec { ask: Some(Ask { nonce: 1, at: at(15), since: at(15) }), ..ledger.spec.clone() };
    let unopened = NodeHealthSpec { faults: Vec::new(), ..ledger.spec.clone() };
    assert_eq!([noted(&ledger.spec, 600), noted(&asked, 20), noted(&unopened, 20)], [(false, at(10)); 3]);
}
