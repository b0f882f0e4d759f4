//! 10,000 repairs, on nodes and in pools that come and go.

use serde_json::json;
use testkit::{
    api::{HEALTHS, NODES, POOLS, REPAIRS},
    wait::wait_until,
};

use crate::{
    Table,
    objects::{alert, node, node_name},
    percentile,
    rig::{Rig, TIMED, for_each},
};

const WAVES: usize = 100;
/// The heap keeps the room of the most connections that were ever open at once. In larger waves that number varies so
/// much that it would pass for a leak, or hide one.
const NODES_IN_WAVE: usize = 10;
const RESTARTS: usize = 9;

pub async fn run(rig: &mut Rig, table: &mut Table) {
    let faults: Vec<_> = (0..RESTARTS).map(|number| format!("Restartable{number}")).collect();
    rig.start_controller("1s", faults.iter().map(|fault| (fault, json!({"restartAfter": "1ms"}))).collect()).await;
    let (api, controller, mut resident) = (&rig.api, &rig.controller, Vec::new());
    for wave in 0..WAVES {
        let indices = wave * NODES_IN_WAVE..(wave + 1) * NODES_IN_WAVE;
        for_each(indices.clone(), async |index| {
            drop(api.create(NODES, node(index, &format!("pool-{}", index / 2))).await)
        })
        .await;
        let nodes: Vec<_> = indices.map(node_name).collect();
        controller.wait_metric("nodemend_agents", &[], NODES_IN_WAVE as u32).await;
        for (faults, outcome) in [(&faults[..], "skipped"), (&[TIMED.into()], "succeeded")] {
            let alerts: Vec<_> = nodes.iter().flat_map(|node| faults.iter().map(|fault| alert(node, fault))).collect();
            rig.webhook.send(&alerts).await;
            controller.wait_metric("nodemend_repairs_total", &[("outcome", outcome)], alerts.len() as u32).await;
        }
        for_each(&nodes, async |node| api.delete(NODES, node).await).await;
        wait_until("the wave's pools to go", async || api.list(POOLS).await.is_empty()).await;
        // A rebooted machine's limits are kept for a day, in case it registers again. This stands in for that day.
        for_each(&nodes, async |node| {
            wait_until("the Node to be missed", async || {
                api.get(HEALTHS, node).await["spec"]["nodeDeletedAt"].is_string()
            })
            .await;
            api.delete(HEALTHS, node).await;
        })
        .await;
        // Not `VmRSS`: the kernel may drop pages of the program's file, which would hide a leak.
        resident.push(controller.memory("RssAnon"));
    }
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    rig.settle().await;

    let mut objects = 0;
    for collection in [HEALTHS, REPAIRS, POOLS] {
        objects += api.list(collection).await.len();
    }
    let series =
        controller.metrics().await.lines().filter(|line| line.contains("pool=") || line.contains("node=")).count();
    // The allocator's slack moves single readings by as much as the goal allows.
    let [early, late] = [0..WAVES / 4, WAVES * 3 / 4..WAVES].map(|quarter| percentile(&resident[quarter], 50));
    let measure = format!("{} repairs, with nodes and pools coming and going", WAVES * NODES_IN_WAVE * (RESTARTS + 1));
    let measured = format!(
        "{early:.1} MiB of heap in the first quarter, {late:.1} MiB in the last; {objects} objects and {series} series left"
    );
    table.row(&measure, measured, "Flat (within 1 MiB), and none left", late - early <= 1.0 && objects + series == 0);
    rig.controller.terminate().await;
}
