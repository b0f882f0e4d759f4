//! The status page, in a browser. Its screenshots are left in `target/tmp`.

use std::path::Path;

use serde_json::{Value, json};
use testkit::{
    Lab,
    alerts::alert,
    api::{items, text},
    net,
    wait::wait_until,
};

use super::browser::Browser;

const DESKTOP: [u32; 2] = [1200, 640];
const PHONE: [u32; 2] = [360, 1400];
const MARKUP: &str = "<script>document.title='run'</script><img src=x>";

pub async fn check(lab: &Lab) {
    let (browser, url) = (Browser::start(lab.cluster.dir()).await, lab.controller.url("/"));
    let texts = |selector| format!("[...document.querySelectorAll('{selector}')].map(it => it.textContent)");
    for (name, screen) in [("desktop", DESKTOP), ("phone", PHONE)] {
        for (scheme, background) in [("light", "rgb(246, 247, 249)"), ("dark", "rgb(17, 20, 24)")] {
            browser.open(&url, screen, scheme).await;
            browser
                .screenshot(&Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("status-{name}-{scheme}.png")))
                .await;
            assert_eq!(browser.evaluate("getComputedStyle(document.body).backgroundColor").await, background);
            assert_eq!(browser.evaluate("document.documentElement.scrollWidth").await, screen[0]);
        }
    }
    assert_eq!(browser.evaluate("performance.getEntriesByType('resource').length").await, 0);
    assert_eq!(browser.evaluate(&texts("#faults h3")).await, json!(["green-1RepairFailed", "green-2PoolBlocked"]));
    assert_eq!(browser.evaluate(&texts("#pools td:last-child")).await, json!(["blocked by green-1", "free"]));
    assert_eq!(browser.evaluate(&texts(".request .badge")).await, json!(["Succeeded"]));
    let badges = browser.evaluate(&texts("#repairs summary .badge")).await;
    assert_eq!(badges, json!(["Failed", "Succeeded", "Succeeded", "Succeeded", "Succeeded", "Succeeded"]));
    let steps = browser.evaluate(&texts("details[open] li span")).await;
    assert!(items(&steps).len() == 5 && text(&steps[0]).starts_with("marked for repair"), "{steps}");

    let mut hostile = alert("blue-1", "CNIProblem");
    hostile["annotations"] = json!({"summary": format!("{MARKUP}\u{1b}[2J\u{202e}{}", "x".repeat(80))});
    lab.alerts.send_once(&hostile).await;
    wait_until("the page to show the alert", async || {
        browser.open(&url, PHONE, "light").await;
        text(&browser.evaluate("document.body.innerText").await).contains(MARKUP)
    })
    .await;
    let harm = "[document.querySelectorAll('script, img').length, document.documentElement.scrollWidth]";
    assert_eq!(browser.evaluate(harm).await, json!([0, PHONE[0]]));
    let explained = lab.nodemend("explain blue-1").await;
    assert!(explained.contains(MARKUP) && !explained.contains(['\u{1b}', '\u{202e}']), "{explained:?}");

    let served: Value =
        serde_json::from_str(&net::fetch(&lab.controller.url("/api/v1/status")).await.unwrap()).unwrap();
    let printed: Value = serde_json::from_str(&lab.nodemend("status -o json").await).unwrap();
    for part in ["pools", "faults", "repairs", "requests"] {
        assert!(!items(&served[part]).is_empty());
        assert_eq!(served[part], printed[part]);
    }
}
