//! The status page, in a browser. Its screenshots are left in `target/tmp`.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use testkit::{
    Lab, READ_ONLY,
    alerts::alert,
    api::{items, text},
    net,
    wait::wait_until,
};

use super::browser::Browser;

const DESKTOP: [u32; 2] = [1200, 640];
const PHONE: [u32; 2] = [360, 1400];
const MARKUP: &str = "<script>document.title='run'</script><img src=x>";

fn texts(selector: &str) -> String {
    format!("[...document.querySelectorAll('{selector}')].map(it => it.textContent)")
}

pub async fn check(lab: &Lab) {
    let (browser, url) = (Browser::start(lab.cluster.dir()).await, lab.controller.url("/"));
    for (name, screen) in [("desktop", DESKTOP), ("phone", PHONE)] {
        for (scheme, background) in [("light", "rgb(246, 247, 249)"), ("dark", "rgb(17, 20, 24)")] {
            browser.open(&url, screen, scheme).await;
            browser.screenshot(&screenshot_file(&format!("status-{name}-{scheme}"))).await;
            assert_eq!(browser.evaluate("getComputedStyle(document.body).backgroundColor").await, background);
            assert_eq!(browser.evaluate("document.documentElement.scrollWidth").await, screen[0]);
        }
    }
    assert_eq!(browser.evaluate("performance.getEntriesByType('resource').length").await, 0);
    assert_eq!(
        browser.evaluate(&texts("#faults h3")).await,
        json!([format!("{READ_ONLY}RepairFailed"), format!("{READ_ONLY}PoolBlocked")])
    );
    assert_eq!(browser.evaluate(&texts("#faults .nodes a")).await, json!(["green-1", "green-2"]));
    assert_eq!(
        browser.evaluate(&texts("#chart .legend span")).await,
        json!(["5 succeeded", "1 failed", "0 cancelled or under way"])
    );
    assert_eq!(browser.evaluate(&texts("#map .state")).await, json!(["blocked by green-1", "free"]));
    assert_eq!(browser.evaluate(&texts(".request .badge")).await, json!(["Succeeded"]));
    let badges = browser.evaluate(&texts("#repairs summary .badge")).await;
    assert_eq!(badges, json!(["Failed", "Succeeded", "Succeeded", "Succeeded", "Succeeded", "Succeeded"]));
    let steps = browser.evaluate(&texts("details[open] li span")).await;
    assert!(items(&steps).len() == 5 && text(&steps[0]).starts_with("marked for repair"), "{steps}");

    the_filter_leads_to_a_nodes_page(&browser).await;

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

fn screenshot_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.png"))
}

async fn the_filter_leads_to_a_nodes_page(browser: &Browser) {
    let cells = "[...document.querySelectorAll('.cells a')].map(it => it.title)";
    assert_eq!(browser.evaluate(cells).await, json!(["green-1", "green-2", "blue-1", "blue-2", "blue-3"]));
    browser.type_into("input[name=q]", "GREEN failed").await;
    browser.click("form button").await;
    wait_until("the filtered map", async || browser.evaluate(cells).await == json!(["green-1"])).await;
    assert_eq!(browser.evaluate(&texts("#faults .nodes a")).await, json!(["green-1"]));

    browser.click(".cells a").await;
    wait_until("the node's page", async || browser.evaluate("document.title").await == "nodemend: green-1").await;
    browser.screenshot(&screenshot_file("status-node")).await;
    assert_eq!(browser.evaluate(&texts("#repairs .badge")).await, json!(["Failed"]));
    let steps = browser.evaluate(&texts("details[open] li span")).await;
    assert!(items(&steps).len() == 5 && text(&steps[4]).contains("node not recovered"), "{steps}");
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth").await, PHONE[0]);
}
