//! Prometheus' HTTP API, which Thanos, Mimir and VictoriaMetrics serve too. An answer is either whole or an error.

use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use reqwest::{StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::outbound;
use crate::model::Labels;
use crate::model::text::clip;
use crate::model::time::Period;
use crate::policy::Prometheus;

const LARGEST_ANSWER: usize = 16 << 20;
/// Mimir's and Thanos'. VictoriaMetrics has the tenant in its path.
const TENANT_HEADERS: [&str; 2] = ["X-Scope-OrgID", "THANOS-TENANT"];
/// By default, Thanos and VictoriaMetrics answer with whatever their stores could give.
const NO_PARTIAL_ANSWERS: [(&str, &str); 2] = [("partial_response", "false"), ("deny_partial_response", "1")];

pub struct Client {
    http: reqwest::Client,
    url: Url,
    settings: Prometheus,
    timeout: Duration,
}

/// Why there is no answer. The message follows the server's name, as in "Prometheus refuses the request".
#[derive(Debug)]
pub struct Error {
    pub message: String,
    /// A query over less time might succeed.
    pub is_too_large: bool,
}

#[derive(Debug, Deserialize)]
pub struct Series {
    pub metric: Labels,
    /// Empty in the answer to a plain instant query.
    #[serde(default)]
    pub values: Vec<Sample>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "(f64, &str)")]
pub struct Sample {
    pub at: Timestamp,
    pub value: f64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<T> {
    status: String,
    data: Option<T>,
    #[serde(default)]
    error: String,
    warnings: Option<Vec<String>>,
    #[serde(default)]
    is_partial: bool,
}

#[derive(Deserialize)]
struct QueryResult {
    result: Vec<Series>,
}

impl Client {
    pub async fn new(settings: &Prometheus, timeout: Duration) -> anyhow::Result<Self> {
        let url = Url::parse(settings.url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("its address is not a URL; write one like `http://localhost:9090`")?;
        let http = outbound::client_trusting(settings.ca_file.as_deref()).await?;
        Ok(Self { http, url, settings: settings.clone(), timeout })
    }

    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Without a time, it is evaluated at the server's present.
    pub async fn query(&self, query: &str, at: Option<Timestamp>) -> Result<Vec<Series>, Error> {
        let time = at.map(|at| ("time", at.to_string()));
        let parameters = Vec::from_iter([("query", query.into())].into_iter().chain(time));
        self.get("query", &parameters).await.map(|data: QueryResult| data.result)
    }

    pub async fn range(&self, query: &str, [start, end]: [Timestamp; 2], step: Period) -> Result<Vec<Series>, Error> {
        let step = step.std().as_secs().to_string();
        let parameters =
            [("query", query.into()), ("start", start.to_string()), ("end", end.to_string()), ("step", step)];
        self.get("query_range", &parameters).await.map(|data: QueryResult| data.result)
    }

    /// The `data` of a route under `/api/v1`.
    pub async fn get<T: DeserializeOwned>(&self, route: &str, parameters: &[(&str, String)]) -> Result<T, Error> {
        let mut url = self.url.clone();
        url.set_path(&format!("{}/api/v1/{route}", self.url.path().trim_end_matches('/')));
        url.query_pairs_mut().extend_pairs(parameters).extend_pairs(NO_PARTIAL_ANSWERS);
        let mut request = self.http.get(url).timeout(self.timeout);
        let token = outbound::read_token(self.settings.token_file.as_deref()).await;
        if let Some(token) = token.map_err(|error| Error::new(format!("cannot be asked: {error:#}")))? {
            request = request.bearer_auth(token);
        }
        if !self.settings.tenant.is_empty() {
            for header in TENANT_HEADERS {
                request = request.header(header, &self.settings.tenant);
            }
        }
        let response = request.send().await.map_err(|error| self.unreachable(error))?;
        let status = response.status();
        let body = outbound::body(response, LARGEST_ANSWER).await.map_err(|error| self.unreachable(error))?;
        read_answer(status, &body)
    }

    fn unreachable(&self, error: reqwest::Error) -> Error {
        if error.is_timeout() && !error.is_connect() {
            return Error::too_large(format!("does not answer within {}", Period::from(self.timeout)));
        }
        Error::new(format!("cannot be reached: {}", outbound::describe(error)))
    }
}

fn read_answer<T: DeserializeOwned>(status: StatusCode, body: &[u8]) -> Result<T, Error> {
    if body.len() >= LARGEST_ANSWER {
        return Err(Error::too_large(format!("answers with over {} MiB", LARGEST_ANSWER >> 20)));
    }
    let envelope = serde_json::from_slice::<Envelope<T>>(body).ok();
    if !status.is_success() {
        let said = envelope.map_or_else(|| String::from_utf8_lossy(body).into_owned(), |it| it.error);
        return Err(refusal(status, &clip(&said, 200)));
    }
    let Some(Envelope { data: Some(data), warnings, is_partial, .. }) = envelope.filter(|it| it.status == "success")
    else {
        return Err(Error::new("does not answer as Prometheus' API does; check the URL, and any login page before it"));
    };
    if let Some(warning) = warnings.iter().flatten().next() {
        return Err(Error::new(format!("warns that its answer may be incomplete: {}", clip(warning, 200))));
    }
    if is_partial {
        return Err(Error::new("says that its answer is partial, so one of its stores is down"));
    }
    Ok(data)
}

fn refusal(status: StatusCode, said: &str) -> Error {
    match status.as_u16() {
        401 | 403 => Error::new(format!("refuses the request ({status}: {said}); check the token and the tenant")),
        404 => Error::new(format!(
            "has no API at that URL ({status}); give the path that comes before /api/v1, such as /prometheus for Mimir"
        )),
        300..400 => Error::new(format!("redirects the request ({status}); give the URL that it leads to")),
        // These are how the servers, and proxies before them, say that a query is over a limit or has timed out.
        400 | 413 | 422 | 503 | 504 => Error::too_large(format!("cannot answer the query ({status}): {said}")),
        _ => Error::new(format!("fails ({status}): {said}")),
    }
}

impl Error {
    fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_too_large: false }
    }

    fn too_large(message: String) -> Self {
        Self { message, is_too_large: true }
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Prometheus {}", self.message)
    }
}

impl std::error::Error for Error {}

impl TryFrom<(f64, &str)> for Sample {
    type Error = anyhow::Error;

    fn try_from((seconds, value): (f64, &str)) -> anyhow::Result<Self> {
        Ok(Self { at: Timestamp::from_millisecond((seconds * 1000.0).round() as i64)?, value: value.parse()? })
    }
}
