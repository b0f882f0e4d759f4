//! Clients that ask for the controller's large pages, and then do not read them.

use std::time::{Duration, Instant};

use tokio::{io::AsyncWriteExt, net::TcpSocket, time::sleep};

use crate::{Table, rig::Rig};

const READERS: usize = 128;
/// Long enough that the pages are made anew for many of the readers, who then hold different copies.
const BETWEEN_READERS: Duration = Duration::from_millis(100);
/// More than the kernel would buffer, so that the rest stays with the controller.
const REQUESTS_EACH: usize = 20;

pub async fn run(rig: &Rig, table: &mut Table) {
    let (mut stalled, mut slowest) = (Vec::new(), Duration::ZERO);
    for path in ["/metrics", "/", "/api/v1/status"].into_iter().cycle().take(READERS) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(1024).unwrap();
        // The health check comes from another address, as the kubelet's does.
        socket.bind(([127, 0, 0, 2], 0).into()).unwrap();
        let mut reader = socket.connect(rig.controller.addr()).await.unwrap();
        let request = format!("GET {path} HTTP/1.1\r\nHost: nodemend\r\n\r\n");
        reader.write_all(request.repeat(REQUESTS_EACH).as_bytes()).await.unwrap();
        stalled.push(reader);

        let asked = Instant::now();
        rig.webhook.http.get(rig.controller.url("/healthz")).send().await.unwrap().error_for_status().unwrap();
        slowest = slowest.max(asked.elapsed());
        sleep(BETWEEN_READERS).await;
    }
    for reader in &stalled {
        let mut start = [0; 12];
        reader.peek(&mut start).await.unwrap();
        assert_eq!(&start, b"HTTP/1.1 200");
    }
    let peak = rig.controller.memory("VmHWM");
    table.row(
        "The same with 128 stalled readers, and the slowest `/healthz`",
        format!("{peak:.1} MiB and {} ms", slowest.as_millis()),
        "64 MiB and 1s",
        peak <= 64.0 && slowest.as_secs() < 1,
    );
}
