//! The part of the demo in which a reboot fails, a person approves, and the machine is replaced.

use serde_json::json;

use super::stage::Stage;
use crate::{
    api::{NODES, text},
    objects::Marks,
    wait::wait_until,
};

/// `green-1` must have failed its repair.
pub async fn tell(stage: &mut Stage) {
    println!("\n5. A machine that no reboot cures is replaced, once a person has approved");
    let mut replace = stage.lab.by_webhook();
    replace["approval"] = json!(true);
    stage.lab.policy.change(json!({"pools": {"green": {"replace": replace}}}));
    let (lab, old) = (&stage.lab, stage.machine("green-1"));
    wait_until("the policy to be reloaded", async || lab.controller.log().contains("policy reloaded")).await;
    stage.say("the policy now allows `replace` in pool green");
    stage.say("$ nodemend retry green-1");
    lab.nodemend("retry green-1").await;

    let waiting = lab.wait_reason("green-1", "AwaitingApproval").await;
    assert_eq!((old.reboots(), lab.rebooter.requests("green-1")), (2, 2));
    stage.say(&format!("green-1: a second reboot has not cured it; {}", text(&waiting["message"])));
    stage.say("$ nodemend approve green-1");
    stage.say(lab.nodemend("approve green-1").await.trim());

    let repair = lab.wait_repair("green-1", "Succeeded").await;
    assert!(lab.get(NODES, "green-1").await.is_null() && lab.rebooter.requests("green-1") == 3);
    stage.say(&format!("green-1: Succeeded: {}", text(&repair["status"]["message"])));
    lab.wait_repair("green-2", "Succeeded").await;
    lab.wait_marks("green-2", Marks::default()).await;
    stage.say("green-2: its pool is free again, and a reboot has cured it");
}
