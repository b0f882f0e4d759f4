//! A real Prometheus that serves a made-up past, which `promtool` has turned into blocks.

use std::{fmt::Write, fs, path::Path};

use tempfile::TempDir;

use super::{
    net::{self, Port},
    process::{Process, stdout_of, tool},
};

/// promtool reads its whole input once for each block, so each input should cover few of these.
pub const BLOCK_SECONDS: i64 = 18 * 3600;

pub struct Archive {
    dir: TempDir,
    unstored: String,
}

pub struct Server {
    pub port: Port,
    _process: Process,
}

impl Default for Archive {
    fn default() -> Self {
        Self { dir: TempDir::with_prefix("nodemend-archive-").unwrap(), unstored: String::new() }
    }
}

impl Archive {
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Each sample is a time in seconds and a value, the oldest first.
    pub fn add(&mut self, series: &str, samples: impl IntoIterator<Item = (i64, i64)>) {
        for (at, value) in samples {
            writeln!(self.unstored, "{series} {value} {at}").unwrap();
        }
    }

    /// Makes blocks of what has been added.
    pub async fn store(&mut self) {
        fs::write(self.dir().join("samples"), std::mem::take(&mut self.unstored) + "# EOF\n").unwrap();
        let mut promtool = tool("promtool");
        promtool.current_dir(self.dir()).args(["tsdb", "create-blocks-from", "--max-block-duration=18h"]);
        promtool.args(["openmetrics", "samples", "data"]);
        stdout_of(promtool, "").await;
    }

    /// Only one server at a time can have the blocks.
    pub async fn serve(&self, flags: &[&str]) -> Server {
        let port = Port::reserve();
        fs::write(self.dir().join("prometheus.yaml"), "{}").unwrap();
        let mut prometheus = tool("prometheus");
        prometheus.current_dir(self.dir()).arg(format!("--web.listen-address={}", port.addr)).args(flags);
        prometheus.args([
            "--config.file=prometheus.yaml",
            "--storage.tsdb.path=data",
            "--storage.tsdb.retention.time=90d",
        ]);
        // Merging the blocks would take the processor from the queries.
        prometheus.arg("--storage.tsdb.max-block-duration=2h");
        let log = self.dir().join(format!("prometheus-{}.log", net::random_id()));
        let mut process = Process::spawn(&mut prometheus, log.clone());
        // It may serve only HTTPS, so its log is read in place of its readiness route.
        process.wait_ready(async || fs::read_to_string(&log).unwrap().contains("Server is ready")).await;
        Server { port, _process: process }
    }
}
