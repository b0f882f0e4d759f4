//! What a later release has stored is kept whole, and is never acted on.

use serde_json::{Value, json};

use super::*;

fn edit_stored(bench: &mut Bench, edit: impl Fn(&mut Value)) {
    let mut stored = serde_json::to_value(bench.spec("a1")).unwrap();
    edit(&mut stored);
    bench.store.health("a1").spec = serde_json::from_value(stored).unwrap();
}

fn stored(bench: &Bench) -> Value {
    serde_json::to_value(bench.spec("a1")).unwrap()
}

#[test]
fn unknown_fields_are_written_back() {
    let mut bench = draining("");
    edit_stored(&mut bench, |spec| {
        spec["later"] = json!({"a": 1});
        spec["repair"]["later"] = json!([2]);
    });
    let spec = stored(bench.until(800));
    assert_eq!((&spec["later"], &spec["repair"]["later"]), (&json!({"a": 1}), &json!([2])));
    assert_eq!(spec["repair"]["stage"], "Rebooting");
}

#[test]
fn a_repair_in_an_unknown_stage_keeps_its_marks_and_its_slot_until_a_clean_up() {
    let mut bench = draining("");
    edit_stored(&mut bench, |spec| spec["repair"]["stage"] = json!("Replacing"));
    let (repair, marks) = (stored(&bench)["repair"].clone(), bench.marks("a1").clone());
    bench.fire("a2", fault::READONLY);
    bench.until(20_000);
    assert_eq!((&stored(&bench)["repair"], bench.marks("a1"), bench.reboots.len()), (&repair, &marks, 0));
    assert_eq!((bench.reason("a1"), bench.reason("a2")), (Some(Reason::OtherController), Some(Reason::PoolBusy)));

    bench.clean_up();
    assert_eq!((bench.marks("a1"), bench.spec("a1").cooldown_from), (&Marks::default(), Some(bench.now)));
}

#[test]
fn a_repair_that_the_first_release_stored_goes_on_from_each_stage() {
    for at in [200, 790, 900] {
        let mut bench = draining("");
        bench.until(at.min(800));
        if at > 800 {
            bench.cure("a1", fault::READONLY);
        }
        edit_stored(bench.until(at), |spec| {
            let repair = spec["repair"].as_object_mut().unwrap();
            repair.retain(|key, _| !["stage", "added", "recentPods"].contains(&key.as_str()));
        });
        if at < 800 {
            bench.until(800).cure("a1", fault::READONLY);
        }
        assert_eq!(bench.until(1100).repair("a1").phase, Phase::Succeeded, "at {at}s");
        assert_eq!((bench.reboots(), bench.marks("a1")), (vec![(780, "a1")], &Marks::default()), "at {at}s");
    }
}
