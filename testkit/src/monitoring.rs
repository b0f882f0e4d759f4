//! A real Prometheus with the shipped rules, and a real Alertmanager with the shipped route.

use std::{fs, net::SocketAddr, path::Path, process::Command};

use reqwest::Url;
use serde_json::{Value, json};

use super::{
    api::items,
    controller::Controller,
    fleet::Fleet,
    net::{self, Port},
    process::{Process, repo_file, tool},
    wait::wait_until,
};

pub struct Monitoring {
    _processes: [Process; 2],
    pub prometheus: Port,
    pub alertmanager: Port,
}

impl Monitoring {
    /// Returns once every machine has been scraped.
    pub async fn start(dir: &Path, fleet: &Fleet, controller: &Controller) -> Self {
        Self::with_rules(dir, fleet, controller, &repo_file("rules/node-faults.yaml"), &[]).await
    }

    /// With another rule file in place of the shipped one, and with more exporters to scrape.
    pub async fn with_rules(
        dir: &Path,
        fleet: &Fleet,
        controller: &Controller,
        rules: &Path,
        exporters: &[SocketAddr],
    ) -> Self {
        Self::with_routes(dir, fleet, controller, rules, exporters, &alertmanager_config(controller)).await
    }

    /// The same, with this configuration for Alertmanager.
    pub async fn with_routes(
        dir: &Path,
        fleet: &Fleet,
        controller: &Controller,
        rules: &Path,
        exporters: &[SocketAddr],
        routes: &str,
    ) -> Self {
        let target = |node| {
            let labels = json!({"node": node, "__metrics_path__": format!("/{node}/metrics")});
            json!({"targets": [fleet.addr], "labels": labels})
        };
        let mut targets: Vec<_> = fleet.machines.names().into_iter().map(target).collect();
        targets.extend(exporters.iter().map(|exporter| json!({"targets": [exporter]})));
        let (prometheus, alertmanager) = (Port::reserve(), Port::reserve());
        fs::write(dir.join("alertmanager.yaml"), routes).unwrap();
        let config = prometheus_config(rules, &targets, &alertmanager, controller);
        fs::write(dir.join("prometheus.yaml"), config.to_string()).unwrap();

        // Alerts sent before Prometheus has discovered Alertmanager wait for the resend.
        let mut quick = prometheus_command("prometheus", Path::new("prometheus.yaml"));
        quick.arg("--rules.alert.resend-delay=10s");
        let monitoring = Self {
            _processes: [
                start_alertmanager(dir, &alertmanager).await,
                start(dir, "prometheus", &prometheus, quick).await,
            ],
            prometheus,
            alertmanager,
        };
        wait_until("Prometheus to scrape every machine", async || {
            monitoring.query("up == 1").await.len() == targets.len() + 1
        })
        .await;
        monitoring
    }

    /// Starts both on the files in `rules/examples`, unchanged.
    ///
    /// Those files are written for pods, so the caller has to provide the host names and secrets that they name.
    pub async fn as_shipped(dir: &Path, api_host: &str, api_port: u16) -> Self {
        let prometheus = Port::reserve();
        let alertmanager = Port::claim(9093).expect("the port that prometheus.yaml names is free");
        let routing = alertmanager_command(&repo_file("rules/examples/alertmanager.yaml"));
        let mut scraping =
            prometheus_command("prometheus-with-discovery", &repo_file("rules/examples/prometheus.yaml"));
        scraping.env("KUBERNETES_SERVICE_HOST", api_host).env("KUBERNETES_SERVICE_PORT", api_port.to_string());
        Self {
            _processes: [
                start(dir, "alertmanager", &alertmanager, routing).await,
                start(dir, "prometheus", &prometheus, scraping).await,
            ],
            prometheus,
            alertmanager,
        }
    }

    /// The rows of an instant query.
    pub async fn query(&self, query: &str) -> Vec<Value> {
        let mut url = Url::parse(&format!("{}/api/v1/query", self.prometheus.url())).unwrap();
        url.query_pairs_mut().append_pair("query", query);
        let reply = net::fetch(url.as_str()).await.expect("a valid query");
        items(&serde_json::from_str::<Value>(&reply).unwrap()["data"]["result"]).to_vec()
    }
}

/// With the configuration in `dir/alertmanager.yaml`.
pub async fn start_alertmanager(dir: &Path, port: &Port) -> Process {
    start(dir, "alertmanager", port, alertmanager_command(Path::new("alertmanager.yaml"))).await
}

fn alertmanager_command(config: &Path) -> Command {
    let mut command = tool("alertmanager");
    command.arg("--config.file").arg(config).args(["--storage.path=alertmanager", "--cluster.listen-address="]);
    command
}

fn prometheus_command(program: &str, config: &Path) -> Command {
    let mut command = tool(program);
    command.arg("--config.file").arg(config).arg("--storage.tsdb.path=prometheus");
    command
}

async fn start(dir: &Path, name: &str, port: &Port, mut command: Command) -> Process {
    command.current_dir(dir).arg(format!("--web.listen-address={}", port.addr));
    let mut process = Process::spawn(&mut command, dir.join(format!("{name}.log")));
    let url = format!("{}/-/ready", port.url());
    process.wait_ready(async || net::fetch(&url).await.is_some()).await;
    process
}

fn prometheus_config(rules: &Path, targets: &[Value], alertmanager: &Port, controller: &Controller) -> Value {
    json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [rules],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager.addr]}]}]},
        "scrape_configs": [
            {"job_name": "node-problem-detector", "static_configs": targets},
            {"job_name": "nodemend", "static_configs": [{"targets": [controller.addr()]}]},
        ],
    })
}

fn alertmanager_config(controller: &Controller) -> String {
    let mut config = fs::read_to_string(repo_file("rules/examples/alertmanager.yaml")).unwrap();
    for (key, value) in [
        ("url", controller.url("/webhook").as_str()),
        ("credentials_file", controller.token_file.to_str().unwrap()),
        ("group_interval", "1s"),
        ("repeat_interval", "5s"),
    ] {
        let setting = regex::Regex::new(&format!(r"(?m)^([ -]*{key}:) .*$")).unwrap();
        assert_eq!(setting.find_iter(&config).count(), 1, "{key} in the example");
        config = setting.replace(&config, format!("$1 {value}")).into_owned();
    }
    config
}
