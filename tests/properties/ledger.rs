//! Notifications arrive in any order, in any batches, and more than once.

use std::cell::Cell;
use std::collections::BTreeSet;

use jiff::Timestamp;
use nodemend::api::{Ask, NodeHealthSpec};
use nodemend::model::time::Period;
use nodemend::policy::Alerts;
use nodemend::signals::ledger::{self, Heard, Report};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::cases;

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const FAULTS: [&str; 2] = ["A", "B"];

/// What Alertmanager would have sent, in its order, about a few alerts that each fire up to `times`.
fn history(times: usize) -> impl Strategy<Value = Vec<Report>> {
    let occurrences = vec((1..30 / times as u64, 0..3_u64), 1..=times);
    vec((select(&FAULTS[..]), 30..70_u64, occurrences, any::<bool>()), 1..6).prop_map(|alerts| {
        let mut reports = Vec::new();
        for (key, (fault, age, occurrences, still_fires)) in alerts.into_iter().enumerate() {
            let mut start = NOW - Period::seconds(age);
            for (length, gap) in occurrences {
                let end = start + Period::seconds(length);
                reports.extend([None, Some(end)].map(|ends_at| Report {
                    key: key.to_string(),
                    fault: fault.into(),
                    summary: String::new(),
                    starts_at: Some(start),
                    ends_at,
                }));
                start = end + Period::seconds(gap);
            }
            if still_fires {
                reports.pop();
            }
        }
        reports
    })
}

/// A history, and the same reports shuffled, with each sent up to three times.
fn jumbled(times: usize) -> impl Strategy<Value = (Vec<Report>, Vec<Report>)> {
    history(times).prop_flat_map(|reports| {
        let copies: Vec<_> = reports.iter().map(|report| vec(Just(report.clone()), 1..4)).collect();
        (Just(reports), copies.prop_map(|copies| copies.concat()).prop_shuffle())
    })
}

/// The alerts that fire, and each fault's onset.
fn result(batches: &[&[Report]]) -> (BTreeSet<(String, Timestamp)>, [Option<Timestamp>; 2]) {
    let (mut spec, mut heard, policy) = (NodeHealthSpec::default(), Heard::new(), Alerts::default());
    batches.iter().for_each(|batch| drop(ledger::record(&mut spec, &mut heard, batch, &policy, NOW)));
    let firing =
        FAULTS.iter().flat_map(|fault| ledger::firing(&spec, fault)).map(|alert| (alert.key.clone(), alert.starts_at));
    (firing.collect(), FAULTS.map(|fault| ledger::onset(&spec, fault, &heard, &policy, NOW)))
}

proptest! {
    #![proptest_config(cases(5000))]

    #[test]
    fn order_and_duplication_change_neither_what_fires_nor_since_when((reports, sent) in jumbled(1), batch in 1..5_usize) {
        prop_assert_eq!(result(&Vec::from_iter(sent.chunks(batch))), result(&[&reports]));
    }

    /// Only an alert's latest occurrence is kept, so an earlier one that comes late can no longer lend its onset.
    #[test]
    fn with_alerts_that_flap_the_same_ones_fire_and_no_onset_is_ever_too_early(
        (reports, sent) in jumbled(3),
        batch in 1..5_usize,
    ) {
        let (firing, onsets) = result(&Vec::from_iter(sent.chunks(batch)));
        prop_assert_eq!(&firing, &result(&[&reports]).0);
        for (fault, onset) in FAULTS.into_iter().zip(onsets) {
            let of_fault = || reports.iter().filter(|report| report.fault == fault);
            let open = of_fault().filter(|report| firing.contains(&(report.key.clone(), report.starts_at.unwrap())));
            let Some(mut began) = open.filter_map(|report| report.starts_at).min() else {
                prop_assert_eq!(onset, None);
                continue;
            };
            let latest = began.max(NOW - Alerts::default().max_backdate);
            while let Some(earlier) =
                of_fault().find(|report| report.starts_at < Some(began) && report.ends_at >= Some(began))
            {
                began = earlier.starts_at.unwrap();
            }
            prop_assert!((began..=latest).contains(&onset.unwrap()));
        }
    }
}

#[test]
fn the_short_cut_for_repeats_changes_no_result() {
    let (policy, short_cuts) = (Alerts::default(), Cell::new(0));
    let arrival = (select(&[0, 1, 30, 200][..]), 0..20, any::<Index>(), prop::bool::weighted(0.1));
    proptest!(cases(2000), |(reports in history(3), arrivals in vec(arrival, 1..200))| {
        let (mut spec, mut heard, mut now) = (NodeHealthSpec::default(), Heard::new(), NOW);
        for (pause, meanwhile, which, lacks_start) in arrivals {
            now = now + Period::seconds(pause);
            match meanwhile {
                0 => spec.ask = Some(Ask { nonce: 1, at: now, since: now }),
                1 => spec.faults.clear(),
                _ => {}
            }
            let mut report = which.get(&reports).clone();
            if lacks_start {
                report.starts_at = None;
            }
            let (before, mut noted) = (spec.clone(), heard.clone());
            let known = |spec: &NodeHealthSpec| {
                ledger::repeated(spec, &report.fault, &report.key, report.starts_at, report.ends_at).cloned()
            };
            let taken = known(&spec).is_some_and(|known| ledger::note_repeat(&spec, &mut noted, &known, &policy, now));
            let results = ledger::record(&mut spec, &mut heard, std::slice::from_ref(&report), &policy, now);
            if taken {
                short_cuts.set(short_cuts.get() + 1);
                prop_assert_eq!((known(&spec), &spec.faults, results[0]), (known(&before), &before.faults, Ok(())));
                prop_assert_eq!(noted[&report.key], heard[&report.key]);
            }
        }
    });
    assert!(short_cuts.get() > 1000, "too few short cuts were taken to show much");
}
