//! A server that cannot be used gets a message that names the cause, and never a report of health.

use std::{fs, process::Command};

use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode, Uri},
    routing::get,
};
use jiff::Timestamp;
use serde_json::{Value, json};
use testkit::{
    archive::Archive,
    net::{self, Port},
    process::{run, stdout_of},
};

use super::backtest;

async fn assert_refused(command: Command, why: &str) {
    let output = run(command, "").await;
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && output.stdout.is_empty() && said.contains(why), "{why}: {said}");
}

fn empty_answer() -> Value {
    json!({"status": "success", "data": {"resultType": "matrix", "result": []}})
}

#[tokio::test]
async fn a_server_that_is_down_slow_unwilling_or_unsure_is_named_as_the_cause() {
    let with = |key: &'static str, value: Value| {
        let mut answer = empty_answer();
        answer[key] = value;
        get(async move || Json(answer))
    };
    // As Mimir is set up: under a prefix, with a token and a tenant.
    let guarded = async |headers: HeaderMap, uri: Uri| {
        let has = |name, value: &str| headers.get(name).is_some_and(|sent| sent == value);
        let is_admitted =
            has("authorization", "Bearer secret") && has("x-scope-orgid", "ops") && has("thanos-tenant", "ops");
        assert!(uri.query().unwrap().ends_with("&partial_response=false&deny_partial_response=1"));
        if is_admitted { Ok(Json(empty_answer())) } else { Err((StatusCode::UNAUTHORIZED, "no org id")) }
    };
    let over_a_limit = json!({"status": "error", "errorType": "execution", "error": "too many chunks"});
    let routes = Router::new()
        .route("/slow/api/v1/query", get(std::future::pending::<()>))
        .route("/login/api/v1/query", get(async || "<html>Sign in</html>"))
        .route("/thanos/api/v1/query", with("warnings", json!(["store 10.0.0.1 is unreachable"])))
        .route("/victoria/api/v1/query", with("isPartial", json!(true)))
        .route("/limited/api/v1/query", with("warnings", json!([])))
        .route("/limited/api/v1/query_range", get(async || (StatusCode::UNPROCESSABLE_ENTITY, Json(over_a_limit))))
        .route("/prometheus/api/v1/{route}", get(guarded));
    let ((address, _server), closed, archive) = (net::serve(routes).await, Port::reserve(), Archive::default());
    for (url, why) in [
        (closed.url(), "Prometheus cannot be reached"),
        (address.to_string(), "is not a URL; write one like"),
        (format!("http://{address}"), "has no API at that URL"),
        (format!("http://{address}/slow"), "does not answer within 10s"),
        (format!("http://{address}/login"), "does not answer as Prometheus' API does"),
        (format!("http://{address}/thanos"), "may be incomplete: store 10.0.0.1 is unreachable"),
        (format!("http://{address}/victoria"), "its answer is partial"),
        (format!("http://{address}/limited"), "cannot answer the query (422 Unprocessable Entity): too many chunks"),
        (format!("http://{address}/prometheus"), "no org id); check the token and the tenant"),
    ] {
        assert_refused(backtest(&archive, &url, &[]), why).await;
    }
    let token = archive.dir().join("token");
    let flags = ["--since=1h", "--tenant=ops", "--token-file", token.to_str().unwrap()];
    let admitted = || backtest(&archive, &format!("http://{address}/prometheus/"), &flags);
    assert_refused(admitted(), "cannot read tokenFile").await;
    fs::write(&token, "secret\r\n").unwrap();
    assert_refused(admitted(), "has no matching series in that time").await;
}

#[tokio::test]
async fn a_private_authority_is_trusted_and_one_cluster_of_several_can_be_chosen() {
    let (now, mut archive) = (Timestamp::now().as_second(), Archive::default());
    let samples = |value| (now - 4000..now + 600).step_by(30).map(move |at| (at, value));
    for (labels, value) in
        [(r#"cluster="sick",node="n0""#, 1), (r#"cluster="we\"ll",node="n0""#, 0), (r#"cluster="bare""#, 1)]
    {
        archive.add(&format!(r#"problem_gauge{{{labels},type="ReadonlyFilesystem"}}"#), samples(value));
    }
    archive.store().await;
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let web = json!({"tls_server_config": {"cert_file": "cert.pem", "key_file": "key.pem"}});
    for (file, content) in
        [("cert.pem", made.cert.pem()), ("key.pem", made.signing_key.serialize_pem()), ("web.yaml", web.to_string())]
    {
        fs::write(archive.dir().join(file), content).unwrap();
    }
    let server = archive.serve(&["--web.config.file=web.yaml"]).await;
    let url = format!("https://{}", server.port.addr);
    let of_cluster = |cluster: &str, ca_file| {
        let (label, ca_file) = (format!("cluster={cluster}"), archive.dir().join(ca_file));
        backtest(&archive, &url, &["--since=1h", "--match-label", &label, "--ca-file", ca_file.to_str().unwrap()])
    };
    assert_refused(backtest(&archive, &url, &[]), "certificate").await;
    assert_refused(of_cluster("sick", "web.yaml"), "has no PEM certificate").await;
    assert!(stdout_of(of_cluster("sick", "cert.pem"), "").await.contains(": 1 fault episode on 1 node;"));
    assert!(stdout_of(of_cluster("we\"ll", "cert.pem"), "").await.contains(": 0 fault episodes"));
    assert_refused(of_cluster("bare", "cert.pem"), "problem_gauge is there, but has no `node` label").await;
    assert_refused(of_cluster("other", "cert.pem"), "check the URL, --tenant and --match-label").await;
}
