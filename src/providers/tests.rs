//! A request that never left is `Deferred`, so that it is sent again and its node is not taken for rebooting.

use std::fs::File;
use std::path::Path;

use super::*;
use crate::model::Attempt;

const KEY_FILES: [&str; 3] = ["token", "HUAWEICLOUD_SDK_AK", "HUAWEICLOUD_SDK_SK"];

/// None of these tests makes a Job.
fn no_cluster() -> Jobs {
    let refuse = tower::service_fn(async |_| Err::<hyper::Response<kube::client::Body>, _>("there is no cluster"));
    Jobs { client: kube::Client::new(refuse, "default"), own_namespace: "nodemend".into() }
}

/// Sends by the webhook and by Huawei Cloud, with the keys in `dir`, to a port that refuses connections.
/// AWS is left to the end-to-end tests, because it reads this process's variables.
async fn assert_unsent(dir: &Path, cause: &str) {
    crate::net::outbound::use_ring();
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", closed.local_addr().unwrap());
    let mut policy = crate::policy::Policy::built_in().base.clone();
    policy.reboot.webhook.url.clone_from(&url);
    policy.reboot.webhook.token_file = Some(dir.join("token"));
    policy.providers.huawei.endpoint = url;
    policy.providers.huawei.project_id = "project".into();
    policy.providers.huawei.credentials_dir = dir.into();
    let by = async |method| {
        let attempt = Attempt { method, ..Attempt::default() };
        send(&ProviderRequest { target: Target::default(), attempt }, &policy, &no_cluster()).await
    };
    let (webhook, huawei) = tokio::join!(by(Method::Webhook), by(Method::Huawei));
    for answer in [webhook, huawei] {
        assert!(answer.outcome == Outcome::Deferred && answer.message.contains(cause), "{answer:?}");
    }
}

#[tokio::test]
async fn missing_keys_and_a_refused_connection_leave_a_request_unsent() {
    let dir = tempfile::tempdir().unwrap();
    assert_unsent(dir.path(), dir.path().to_str().unwrap()).await;
    for name in KEY_FILES {
        std::fs::write(dir.path().join(name), "key").unwrap();
    }
    assert_unsent(dir.path(), "refused").await;
}

#[tokio::test]
async fn keys_that_never_finish_loading_leave_a_request_unsent() {
    let dir = tempfile::tempdir().unwrap();
    // Reading a pipe blocks until its writer is dropped, as reading a hung mount would.
    let mut writers = Vec::new();
    for name in &KEY_FILES[..2] {
        let path = dir.path().join(name);
        assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
        writers.push(File::options().read(true).write(true).open(path).unwrap());
    }
    assert_unsent(dir.path(), "nothing was sent").await;
}

#[tokio::test]
async fn a_request_for_the_agent_method_is_refused_and_goes_to_no_provider() {
    let attempt = Attempt { method: Method::Agent, ..Attempt::default() };
    let request = ProviderRequest { target: Target::default(), attempt };
    let answer = send(&request, &crate::policy::Policy::built_in().base, &no_cluster()).await;
    assert_eq!(answer, OperationStatus::new(Outcome::Refused, NO_PROVIDER));
}

#[tokio::test]
async fn a_poll_that_fails_replaces_the_progress_and_keeps_the_first_reply_whatever_it_says() {
    // The directory has no keys, so the poll fails before anything is sent.
    let dir = tempfile::tempdir().unwrap();
    let mut policy = crate::policy::Policy::built_in().base.clone();
    policy.providers.huawei.endpoint = "http://127.0.0.1:1".into();
    policy.providers.huawei.credentials_dir = dir.path().into();
    let attempt = Attempt {
        method: Method::Huawei,
        outcome: Outcome::Accepted,
        message: "it began; since then, it went on".into(),
        progress: "older news".into(),
        job: "job-1".into(),
        ..Attempt::default()
    };
    let request = ProviderRequest { target: Target::default(), attempt: attempt.clone() };
    let answer = follow(&request, &policy, &no_cluster()).await;
    assert!(answer.progress.starts_with("its progress cannot be read: there are no keys"), "{answer:?}");
    assert_eq!((answer.outcome, answer.message, answer.job), (attempt.outcome, attempt.message, attempt.job));
    assert!(!answer.is_final);
}
