//! Which marks go on a Node and come off it, when writes are slow and annotations get lost.

use super::machines::lose_annotations;
use super::races::writes_to;
use super::*;
use crate::model::fault::READONLY;

fn a1() -> Key {
    Key::Node("a1".into())
}

fn pause(bench: &mut Bench) {
    bench.store.health("a1").spec.pause = Some(Box::default());
}

#[test]
fn a_node_that_changes_before_its_mark_has_its_new_version_stored_first() {
    let mut bench = readonly("");
    bench.poised_at(180).next_step(writes_to(a1()));
    bench.node("a1");
    assert!(!plan(&bench.policy, &bench.store.snapshot, bench.now).effects.iter().any(writes_to(a1())));
    assert_eq!(bench.until(181).marked(), ["a1"]);
}

#[test]
fn a_repair_that_was_held_before_its_mark_stores_that_it_goes_on_and_then_marks() {
    let mut bench = readonly("");
    bench.poised_at(180).next_step(writes_to(a1()));
    bench.store.snapshot.unreadable.insert(Key::Pool("a".into()), "nonsense".into());
    assert_eq!(bench.until(200).marked(), [""; 0]);
    bench.store.snapshot.unreadable.clear();
    let is_mark = |step: &Effect| matches!(step, Effect::Write(write) if matches!(&write.change, Change::Marks { to, .. } if to.has_taint()));
    bench.next_step(is_mark);
    assert_eq!(bench.spec("a1").repair.as_ref().unwrap().stage, Stage::Marking { pace: Pace::Going });
}

#[test]
fn no_pod_is_evicted_before_it_is_stored_which_pods_were_there() {
    let mut bench = readonly("");
    bench.pod("a1", "web");
    let mark = bench.poised_at(180).next_step(writes_to(a1()));
    bench.take(mark);
    bench.store.health("a1").spec.repair.as_mut().unwrap().counted_in_daily_limit = true;
    bench.one_pass();
    assert_eq!(bench.evicted(), []);
    assert_eq!(bench.until(181).evicted(), [(180, "web")]);
}

#[test]
fn the_cordon_comes_off_a_node_that_lost_its_annotations_whatever_else_it_lost() {
    let losses: [Edit; 4] = [
        |_| {},
        |bench| bench.node("a1").marks.taints.clear(),
        |bench| bench.node("a1").marks.state = None,
        |bench| {
            let id = bench.spec("a1").repair.as_ref().map(|repair| repair.id.clone());
            let marks = &mut bench.node("a1").marks;
            (marks.taints, marks.state, marks.repair) = (Vec::new(), None, id);
        },
    ];
    for (index, lose_more) in losses.into_iter().enumerate() {
        // With only its name left on the Node, a repair must have seen its mark to know that it ever landed.
        let mut bench = readonly("");
        bench.pod("a1", "web");
        let mark = bench.poised_at(180).next_step(writes_to(a1()));
        bench.take(mark);
        if index == 3 {
            bench.until(181);
        }
        lose_annotations(&mut bench);
        lose_more(&mut bench);
        pause(&mut bench);
        assert_eq!(bench.until(200).marks("a1"), &Marks::default(), "case {index}");
    }
}

#[test]
fn a_mark_that_lands_after_its_repair_was_cancelled_comes_off_even_without_its_annotations() {
    let mut bench = readonly("");
    let mark = bench.poised_at(180).next_step(writes_to(a1()));
    pause(&mut bench);
    bench.passes_without(a1()).take(mark);
    assert!(bench.marks("a1").is_cordoned());
    lose_annotations(&mut bench);
    assert_eq!(bench.until(200).marks("a1"), &Marks::default());
}

#[test]
fn a_failed_node_that_lost_its_annotations_is_uncordoned_when_it_recovers() {
    let mut bench = failed("");
    lose_annotations(&mut bench);
    bench.until(1100).resolve("a1", READONLY);
    assert_eq!(bench.until(1500).marks("a1"), &Marks::default());
}

#[test]
fn a_retry_knows_whose_cordon_it_is_when_the_node_has_lost_its_annotations() {
    let mut bench = readonly("limits: {cordonedNodes: true}");
    bench.node("a1").marks.holds.insert(Hold::Cordon);
    bench.until(1100).store.health("a1").spec.retry = true;
    lose_annotations(&mut bench);
    assert!(!bench.passes_without(a1()).spec("a1").retry);
    bench.until(1200).cure("a1", READONLY);
    assert_eq!(bench.until(1500).repair("a1").phase, Phase::Succeeded);
    assert_eq!((bench.reboots.len(), &bench.marks("a1").holds), (2, &[Hold::Cordon].into()));
}

#[test]
fn a_retry_waits_until_the_node_is_labelled_as_failed_and_then_marks_it_in_one_write() {
    let mut bench = readonly("");
    bench.until(200).boot("a1");
    bench.poised_at(1080).one_pass();
    bench.store.health("a1").spec.retry = true;
    assert!(bench.passes_without(a1()).spec("a1").retry);
    while bench.spec("a1").retry {
        bench.one_pass();
    }
    let steps = plan(&bench.policy, &bench.store.snapshot, bench.now).effects;
    assert_eq!(steps.iter().filter(|step| writes_to(a1())(step)).count(), 1);
}

/// `a1` has marks with no annotation and no `NodeHealth`, and the controller has just adopted them.
fn adopted() -> Bench {
    let mut bench = Bench::rebooting("");
    let marks = &mut bench.node("a1").marks;
    (marks.state, marks.holds) = (Some(REPAIRING.into()), [Hold::Cordon].into());
    bench.store.health("a1");
    bench.one_pass();
    bench
}

#[test]
fn the_retry_of_adopted_marks_gets_a_name_and_a_record_of_its_own() {
    let mut bench = adopted();
    assert_eq!(bench.spec("a1").sequence, 1);
    bench.policy.base.reboot.method_timeout = Period::seconds(5);
    bench.until(10).store.health("a1").spec.retry = true;
    assert_eq!(bench.until(20).records("a1", Action::Reboot).len(), 2);
}

#[test]
fn adopted_marks_that_a_person_takes_off_are_not_put_back() {
    let mut bench = adopted();
    bench.node("a1").marks = Marks::default();
    assert_eq!(bench.until(10).marks("a1"), &Marks::default());
}

#[test]
fn a_clean_up_of_an_unreadable_node_takes_off_our_marks_and_no_others() {
    for has_annotations in [true, false] {
        let mut bench = draining("");
        let theirs = Taint { key: "theirs".into(), ..Taint::default() };
        bench.node("a1").marks.taints.push(theirs.clone());
        if !has_annotations {
            lose_annotations(&mut bench);
        }
        bench.store.snapshot.healths.remove("a1");
        bench.store.snapshot.unreadable.insert(Key::Health("a1".into()), "nonsense".into());
        bench.clean_up();
        assert_eq!(bench.marks("a1"), &Marks { taints: vec![theirs], ..Marks::default() });
    }
}
