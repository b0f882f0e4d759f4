//! The API server as plain JSON, so that tests see what a user sees and share no type with nodemend.

use std::time::Duration;

use anyhow::{Result, ensure};
use reqwest::{Client, Method, StatusCode};
use serde_json::Value;

use super::net::Task;

pub const NODES: &str = "/api/v1/nodes";
pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const EVENTS: &str = "/api/v1/namespaces/default/events";
pub const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
pub const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
pub const HEALTHS: &str = "/apis/nodemend.io/v1alpha1/nodehealths";
pub const REPAIRS: &str = "/apis/nodemend.io/v1alpha1/noderepairs";
pub const POOLS: &str = "/apis/nodemend.io/v1alpha1/repairpools";
pub const REQUESTS: &str = "/apis/nodemend.io/v1alpha1/repairrequests";
pub const CLUSTERS: &str = "/apis/nodemend.io/v1alpha1/repairclusters";
pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// Longer than any test.
const WATCH_FOR: Duration = Duration::from_secs(1800);

#[derive(Clone)]
pub struct Api {
    pub url: String,
    pub token: String,
    pub http: Client,
}

impl Api {
    /// One request. A 404 to a GET gives `Null`; a PATCH is a merge patch.
    pub async fn send(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value> {
        let mut request = self.http.request(method.clone(), format!("{}{path}", self.url)).bearer_auth(&self.token);
        if method == Method::PATCH {
            request = request.header("content-type", "application/merge-patch+json");
        }
        if let Some(body) = body {
            request = request.json(&body);
        }
        let reply = request.send().await?;
        let status = reply.status();
        if method == Method::GET && status == StatusCode::NOT_FOUND {
            return Ok(Value::Null);
        }
        let text = reply.text().await?;
        ensure!(status.is_success(), "{method} {path}: {status}: {text}");
        Ok(serde_json::from_str(&text).unwrap_or(Value::String(text)))
    }

    pub async fn get(&self, collection: &str, name: &str) -> Value {
        let path = format!("{collection}/{name}");
        self.send(Method::GET, &path, None).await.unwrap()
    }

    pub async fn list(&self, collection: &str) -> Vec<Value> {
        let list = self.send(Method::GET, collection, None).await.unwrap();
        assert!(!list.is_null(), "{collection} is not served");
        items(&list["items"]).to_vec()
    }

    pub async fn create(&self, collection: &str, object: Value) -> Value {
        let sent = self.send(Method::POST, collection, Some(object));
        sent.await.unwrap()
    }

    pub async fn patch(&self, collection: &str, name: &str, patch: Value) -> Value {
        let path = format!("{collection}/{name}");
        self.send(Method::PATCH, &path, Some(patch)).await.unwrap()
    }

    /// Shows `take` each version of an object that comes after the version `from`, until the task is dropped.
    pub async fn watch(&self, collection: &str, from: &str, mut take: impl FnMut(Value) + Send + 'static) -> Task {
        let url = format!("{}{collection}?watch=true&resourceVersion={from}", self.url);
        let mut reply = self.http.get(url).bearer_auth(&self.token).timeout(WATCH_FOR).send().await.unwrap();
        Task::spawn(async move {
            let mut unread = Vec::new();
            while let Some(chunk) = reply.chunk().await.unwrap() {
                unread.extend_from_slice(&chunk);
                while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
                    let line: Vec<_> = unread.drain(..=end).collect();
                    let mut event: Value = serde_json::from_slice(&line).unwrap();
                    take(event["object"].take());
                }
            }
        })
    }

    pub async fn delete(&self, collection: &str, name: &str) {
        let path = format!("{collection}/{name}");
        self.send(Method::DELETE, &path, None).await.unwrap();
    }
}

/// The elements of a list that Kubernetes leaves out when it is empty.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("expected a string, found {value}"))
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn time(value: &Value) -> jiff::Timestamp {
    text(value).parse().unwrap()
}
