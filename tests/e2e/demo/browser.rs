//! Headless Chromium, through WebDriver.

use std::path::Path;

use base64::Engine;
use serde_json::{Value, json};
use testkit::{
    api::text,
    net::{self, Port},
    process::{Process, tool},
};

pub struct Browser {
    session: String,
    _driver: (Process, Port),
}

async fn post(url: &str, body: Value) -> Value {
    let reply = net::client(vec![]).post(url).json(&body).send().await.unwrap();
    let (status, mut reply) = (reply.status(), reply.json::<Value>().await.unwrap());
    assert!(status.is_success(), "{url}: {reply}");
    reply["value"].take()
}

impl Browser {
    pub async fn start(dir: &Path) -> Self {
        let port = Port::reserve();
        let mut driver = Process::spawn(
            tool("chromedriver").arg(format!("--port={}", port.addr.port())),
            dir.join("chromedriver.log"),
        );
        driver.wait_ready(async || net::fetch(&format!("{}/status", port.url())).await.is_some()).await;
        let profile = format!("--user-data-dir={}", dir.join("chromium").display());
        // Over a pipe, Chromium ends when its driver does.
        let mut args =
            vec!["--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-background-networking", &profile];
        args.extend([
            "--disable-quic",
            "--disable-component-update",
            "--disable-sync",
            "--no-first-run",
            "--hide-scrollbars",
        ]);
        // SAFETY: it takes nothing and cannot fail.
        args.extend((unsafe { libc::geteuid() } == 0).then_some("--no-sandbox"));
        let capabilities = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": args}}}});
        let session = post(&format!("{}/session", port.url()), capabilities).await;
        Self { session: format!("{}/session/{}", port.url(), text(&session["sessionId"])), _driver: (driver, port) }
    }

    async fn devtools(&self, cmd: &str, params: Value) -> Value {
        post(&format!("{}/goog/cdp/execute", self.session), json!({"cmd": cmd, "params": params})).await
    }

    pub async fn open(&self, url: &str, [width, height]: [u32; 2], scheme: &str) {
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600});
        self.devtools("Emulation.setDeviceMetricsOverride", screen).await;
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        )
        .await;
        post(&format!("{}/url", self.session), json!({"url": url})).await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        post(&format!("{}/execute/sync", self.session), json!({"script": format!("return {expression}"), "args": []}))
            .await
    }

    async fn element(&self, selector: &str) -> String {
        let found =
            post(&format!("{}/element", self.session), json!({"using": "css selector", "value": selector})).await;
        format!("{}/element/{}", self.session, text(found.as_object().unwrap().values().next().unwrap()))
    }

    pub async fn click(&self, selector: &str) {
        post(&format!("{}/click", self.element(selector).await), json!({})).await;
    }

    pub async fn type_into(&self, selector: &str, keys: &str) {
        post(&format!("{}/value", self.element(selector).await), json!({"text": keys})).await;
    }

    pub async fn screenshot(&self, path: &Path) {
        let shot = self.devtools("Page.captureScreenshot", json!({})).await;
        std::fs::write(path, base64::prelude::BASE64_STANDARD.decode(text(&shot["data"])).unwrap()).unwrap();
    }
}
