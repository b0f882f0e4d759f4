//! Notifications arrive in any order, in any batches, and more than once.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;
use jiff::Timestamp;
use nodemend::api::{Ask, NodeHealthSpec};
use nodemend::model::time::Period;
use nodemend::policy::Alerts;
use nodemend::signals::ledger::{self, Heard, Report};

use crate::for_seeds;

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const FAULTS: [&str; 2] = ["A", "B"];

/// What Alertmanager would have sent, in its order, about a few alerts that each fire up to `times`.
fn history(rng: &mut Rng, times: usize) -> Vec<Report> {
    let mut reports = Vec::new();
    for key in 0..rng.usize(1..6) {
        let (fault, mut at) = (FAULTS[rng.usize(..2)], NOW - Period::seconds(rng.u64(30..70)));
        let occurrences = rng.usize(1..=times);
        for occurrence in 1..=occurrences {
            let starts_at = Some(at);
            let report = |ends_at| Report {
                key: key.to_string(),
                fault: fault.into(),
                summary: String::new(),
                starts_at,
                ends_at,
            };
            reports.push(report(None));
            at = at + Period::seconds(rng.u64(1..30 / times as u64));
            reports.extend((occurrence < occurrences || rng.bool()).then(|| report(Some(at))));
            at = at + Period::seconds(rng.u64(..3));
        }
    }
    reports
}

/// The alerts that fire, and each fault's onset.
fn result(batches: &[&[Report]]) -> (BTreeSet<(String, Timestamp)>, [Option<Timestamp>; 2]) {
    let (mut spec, mut heard, policy) = (NodeHealthSpec::default(), Heard::new(), Alerts::default());
    batches.iter().for_each(|batch| drop(ledger::record(&mut spec, &mut heard, batch, &policy, NOW)));
    let firing =
        FAULTS.iter().flat_map(|fault| ledger::firing(&spec, fault)).map(|alert| (alert.key.clone(), alert.starts_at));
    (firing.collect(), FAULTS.map(|fault| ledger::onset(&spec, fault, &heard, &policy, NOW)))
}

fn jumbled(rng: &mut Rng, reports: &[Report]) -> (BTreeSet<(String, Timestamp)>, [Option<Timestamp>; 2]) {
    let mut sent: Vec<_> = reports.iter().flat_map(|report| vec![report.clone(); rng.usize(1..4)]).collect();
    rng.shuffle(&mut sent);
    result(&sent.chunks(rng.usize(1..5)).collect::<Vec<_>>())
}

#[test]
fn order_and_duplication_change_neither_what_fires_nor_since_when() {
    for_seeds(5000, |rng| {
        let reports = history(rng, 1);
        assert_eq!(jumbled(rng, &reports), result(&[&reports]));
    });
}

/// Only an alert's latest occurrence is kept, so an earlier one that comes late can no longer lend its onset.
#[test]
fn with_alerts_that_flap_the_same_ones_fire_and_no_onset_is_ever_too_early() {
    for_seeds(5000, |rng| {
        let reports = history(rng, 3);
        let (firing, onsets) = jumbled(rng, &reports);
        assert_eq!(firing, result(&[&reports]).0);
        for (fault, onset) in FAULTS.into_iter().zip(onsets) {
            let of_fault = || reports.iter().filter(|report| report.fault == fault);
            let open = of_fault().filter(|report| firing.contains(&(report.key.clone(), report.starts_at.unwrap())));
            let Some(mut began) = open.filter_map(|report| report.starts_at).min() else {
                assert_eq!(onset, None);
                continue;
            };
            let latest = began.max(NOW - Alerts::default().max_backdate);
            while let Some(earlier) =
                of_fault().find(|report| report.starts_at < Some(began) && report.ends_at >= Some(began))
            {
                began = earlier.starts_at.unwrap();
            }
            assert!((began..=latest).contains(&onset.unwrap()));
        }
    });
}

#[test]
fn the_short_cut_for_repeats_changes_no_result() {
    let (policy, short_cuts) = (Alerts::default(), AtomicUsize::new(0));
    for_seeds(2000, |rng| {
        let (reports, mut now) = (history(rng, 3), NOW);
        let (mut spec, mut heard) = (NodeHealthSpec::default(), Heard::new());
        for _ in 0..10 * reports.len() {
            now = now + Period::seconds(rng.choice([0, 1, 30, 200]).unwrap());
            match rng.u8(..20) {
                0 => spec.ask = Some(Ask { nonce: 1, at: now, since: now }),
                1 => spec.faults.clear(),
                _ => {}
            }
            let mut report = rng.choice(&reports).unwrap().clone();
            report.starts_at.take_if(|_| rng.u8(..10) == 0);
            let (before, mut noted) = (spec.clone(), heard.clone());
            let known = |spec: &NodeHealthSpec| {
                ledger::repeated(spec, &report.fault, &report.key, report.starts_at, report.ends_at).cloned()
            };
            let taken = known(&spec).is_some_and(|known| ledger::note_repeat(&spec, &mut noted, &known, &policy, now));
            let results = ledger::record(&mut spec, &mut heard, std::slice::from_ref(&report), &policy, now);
            if taken {
                short_cuts.fetch_add(1, Ordering::Relaxed);
                assert_eq!((known(&spec), &spec.faults, results[0]), (known(&before), &before.faults, Ok(())));
                assert_eq!(noted[&report.key], heard[&report.key]);
            }
        }
    });
    assert!(short_cuts.into_inner() > 1000, "too few short cuts were taken to show much");
}
