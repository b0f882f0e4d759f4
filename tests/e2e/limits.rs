//! The controller's port: what it does past each limit, a token that is rotated, and TLS.

use std::fs;

use futures::future::join_all;
use serde_json::{Value, json};
use testkit::{Lab, net, wait::wait_until};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
};

const LARGEST: usize = 32 << 20;

fn head(lab: &Lab, framing: &str) -> String {
    format!(
        "POST /webhook HTTP/1.1\r\nHost: n\r\nConnection: close\r\nAuthorization: Bearer {}\r\n{framing}\r\n\r\n",
        lab.controller.token
    )
}

/// All that the server says until it hangs up. An HTTP client would lose that if it came in mid-upload.
async fn exchange(lab: &Lab, parts: &[&[u8]]) -> String {
    let (mut stream, mut reply) = (TcpStream::connect(lab.controller.addr()).await.unwrap(), Vec::new());
    let (mut reader, mut writer) = stream.split();
    let send = async {
        for part in parts {
            writer.write_all(part).await.ok();
        }
    };
    let (_, ()) = tokio::join!(biased; reader.read_to_end(&mut reply), send);
    String::from_utf8_lossy(&reply).into()
}

#[tokio::test]
async fn a_request_past_a_limit_is_refused_with_the_reason() {
    let lab = Lab::start(json!({})).await;
    let sized = |body: &str| head(&lab, &format!("Content-Length: {}", body.len())) + body;
    let chunked = head(&lab, "Transfer-Encoding: chunked");
    let cases = [
        // Neither of the first two sends its body, so they are refused before it is read.
        (head(&lab, "Content-Length: 9").replace("Bearer ", "Bearer x"), "401", "token"),
        (head(&lab, &format!("Content-Length: {}", LARGEST + 1)), "413", "over 32 MiB"),
        (format!("{chunked}{:x}\r\n{}", LARGEST + 1, " ".repeat(LARGEST + 1)), "413", "over 32 MiB"),
        (sized(&json!({"alerts": vec![0; 50_001]}).to_string()), "413", "over 50000 alerts"),
        (sized(&json!({"alerts": vec![0; 50_000]}).to_string()), "200", r#""moreIgnored":49000"#),
        (format!("{chunked}zz\r\n"), "400", "broke off"),
        (head(&lab, "Content-Length: 9") + "{", "503", "too slowly"),
        (format!("GET / HTTP/1.1\r\nX: {}", "x".repeat(32 << 10)), "431", ""),
    ];
    for (request, status, why) in cases {
        let reply = exchange(&lab, &[request.as_bytes()]).await;
        assert!(
            reply.starts_with(&format!("HTTP/1.1 {status}")) && reply.contains(why),
            "{status} {why}: {reply:.300}"
        );
    }
}

#[tokio::test]
async fn memory_stays_bounded_however_many_large_bodies_arrive_at_once() {
    let lab = Lab::start(json!({})).await;
    let (head, before) = (head(&lab, &format!("Content-Length: {LARGEST}")), lab.controller.memory("VmHWM"));
    let body = format!("{{\"alerts\": []}}{}", " ".repeat(LARGEST - 14));
    let parts = [head.as_bytes(), body.as_bytes()];
    // Two uploads that lack only their last byte take all the room. No socket buffers that much, so the controller is
    // reading each by the time that its write returns.
    let (most, last) = body.as_bytes().split_at(LARGEST - 1);
    let mut unfinished = Vec::new();
    for _ in 0..2 {
        let mut stream = TcpStream::connect(lab.controller.addr()).await.unwrap();
        stream.write_all(head.as_bytes()).await.unwrap();
        stream.write_all(most).await.unwrap();
        unfinished.push(stream);
    }
    for reply in join_all((0..38).map(|_| exchange(&lab, &parts))).await {
        assert!(reply.starts_with("HTTP/1.1 503") && reply.contains("too many large notifications"), "{reply}");
    }
    for stream in &mut unfinished {
        stream.write_all(last).await.unwrap();
    }
    for stream in &mut unfinished {
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await.unwrap();
        assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    }
    assert!(lab.controller.memory("VmHWM") < before + 80.0);
    assert!(exchange(&lab, &parts).await.contains("200 OK"));
}

#[tokio::test]
async fn a_client_that_hoards_connections_is_refused_and_locks_out_no_other() {
    let lab = Lab::start(json!({})).await;
    let hoard = async || {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.2:0".parse().unwrap()).unwrap();
        socket.connect(lab.controller.addr()).await.unwrap()
    };
    let mut held = Vec::new();
    for _ in 0..129 {
        held.push(hoard().await);
    }
    let mut said = String::new();
    held.pop().unwrap().read_to_string(&mut said).await.unwrap();
    assert!(said.starts_with("HTTP/1.1 503") && said.ends_with(r#"{"error": "too many connections"}"#), "{said}");
    assert!(net::fetch(&lab.controller.url("/healthz")).await.is_some());
    // They have sent no request, so they are closed.
    held[0].read_to_string(&mut said).await.unwrap();
}

#[tokio::test]
async fn the_token_is_rotated_with_no_gap() {
    let lab = Lab::start(json!({})).await;
    let (old, file) = (lab.controller.token.as_str(), &lab.controller.token_file);
    let admits = async |token: &str| {
        let request = net::client(vec![]).post(lab.controller.url("/webhook")).bearer_auth(token);
        request.json(&json!({"alerts": []})).send().await.unwrap().status() == 200
    };
    for (tokens, always, in_the_end) in
        [(format!("{old}\r\nnew\n"), old, ("new", true)), ("new".into(), "new", (old, false))]
    {
        fs::write(file.with_extension("next"), tokens).unwrap();
        fs::rename(file.with_extension("next"), file).unwrap();
        wait_until("the token file to be read", async || {
            assert!(admits(always).await);
            admits(in_the_end.0).await == in_the_end.1
        })
        .await;
    }
}

#[tokio::test]
async fn tls_is_served_with_the_latest_good_certificate() {
    let mut lab = Lab::start(json!({})).await;
    lab.controller.kill();
    let [chain, key] = ["tls.crt", "tls.key"].map(|file| lab.cluster.dir().join(file));
    lab.controller.flags =
        vec![format!("--tls-cert-file={}", chain.display()), format!("--tls-key-file={}", key.display())];
    assert_eq!(lab.controller.spawn().wait_exit().await.code(), Some(1));
    assert!(lab.controller.log().contains("cannot read a PEM certificate"));

    let issue = || {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        fs::write(&chain, made.cert.pem()).unwrap();
        fs::write(&key, made.signing_key.serialize_pem()).unwrap();
        reqwest::Certificate::from_der(made.cert.der()).unwrap()
    };
    let takes_alerts = async |trusted: &reqwest::Certificate| {
        let request = net::client(vec![trusted.clone()]).post(format!("https://{}/webhook", lab.controller.addr()));
        let Ok(reply) = request.bearer_auth(&lab.controller.token).json(&json!({"alerts": []})).send().await else {
            return false;
        };
        reply.json::<Value>().await.unwrap()["taken"] == 0
    };
    let first = issue();
    let mut running = lab.controller.spawn();
    running.wait_ready(async || takes_alerts(&first).await).await;
    assert_eq!(net::fetch(&lab.controller.url("/healthz")).await, None);
    let second = issue();
    assert!(takes_alerts(&second).await && !takes_alerts(&first).await);
    fs::write(&key, "half written").unwrap();
    assert!(takes_alerts(&second).await);
}
