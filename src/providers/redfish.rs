//! The `redfish` method: reboots and power-cycles a machine through its BMC.
//!
//! The BMC's address comes only from the policy. Every call first checks that the system has the Node's UUID.

use anyhow::Context;
use futures::future::BoxFuture;
use reqwest::{Client, Url};
use serde_json::{Value, json};

use super::exchange::{Exchange, credentials, unsent};
use super::{Progress, Provider};
use crate::model::text::{clip, some_of};
use crate::model::{Call, LookupError, OperationStatus, Outcome, ProviderRequest, Step, Target};
use crate::net::outbound;
use crate::policy::Redfish;

const SYSTEMS: &str = "/redfish/v1/Systems";
const RESET: &str = "#ComputerSystem.Reset";

impl Provider for Redfish {
    fn locate<'a>(&'a self, target: &'a Target) -> BoxFuture<'a, Result<String, LookupError>> {
        Box::pin(async {
            let (path, system) = self.bmc(target).await?.find_system(&target.system_uuid).await?;
            let needed: &[&str] = if target.action == Step::Reboot { &["ForceRestart"] } else { &["ForceOff", "On"] };
            if let Some(lacking) = needed.iter().find(|kind| !allows(&system, kind)) {
                return Err(LookupError::Impossible(format!("the BMC does not offer the reset type {lacking}")));
            }
            match text(&system["PowerState"]) {
                "On" => Ok(path),
                state => Err(LookupError::Other(format!(
                    "the machine is {state}, and only one that is on is {}",
                    target.action.participle()
                ))),
            }
        })
    }

    fn start<'a>(&'a self, request: &'a ProviderRequest) -> BoxFuture<'a, Result<OperationStatus, OperationStatus>> {
        let ProviderRequest { target, attempt } = request;
        Box::pin(async move {
            let bmc = self.bmc(target).await?;
            let system = bmc.read_system(&attempt.instance, &target.system_uuid).await?;
            let kind = match attempt.call {
                Call::Reboot if !attempt.hard && allows(&system, "GracefulRestart") => "GracefulRestart",
                Call::Reboot => "ForceRestart",
                Call::PowerOff => "ForceOff",
                Call::PowerOn => "On",
                Call::PowerCycle | Call::Reset | Call::Replace => return Err(refused("Redfish has no such call")),
            };
            let reply = bmc.send(text(&system["Actions"][RESET]["target"]), Some(json!({"ResetType": kind}))).await?;
            Ok(reply.answer(format!("the BMC has accepted {kind}")))
        })
    }

    fn poll<'a>(&'a self, request: &'a ProviderRequest) -> BoxFuture<'a, Result<Option<Progress>, OperationStatus>> {
        let ProviderRequest { target, attempt } = request;
        Box::pin(async move {
            if attempt.call == Call::Reboot {
                return Ok(None);
            }
            let system = self.bmc(target).await?.read_system(&attempt.instance, &target.system_uuid).await?;
            let state = text(&system["PowerState"]);
            let news = format!("the machine is {state}");
            Ok(Some(match (attempt.call, state) {
                (Call::PowerOff, "Off") | (Call::PowerOn, "On") => Progress::done(news),
                (Call::PowerOff, "PoweringOff") | (Call::PowerOn, "PoweringOn") => Progress::running(news),
                _ => Progress::unchanged(attempt, news),
            }))
        })
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn refused(why: impl Into<String>) -> OperationStatus {
    OperationStatus::new(Outcome::Refused, why)
}

/// A BMC that lists its reset types elsewhere is taken to have the usual ones.
fn allows(system: &Value, kind: &str) -> bool {
    let listed = system["Actions"][RESET]["ResetType@Redfish.AllowableValues"].as_array();
    listed.is_none_or(|kinds| kinds.iter().any(|listed| listed == kind))
}

/// Firmware and BMCs disagree on the byte order of a UUID's first three fields.
fn is_same_uuid(one: &str, other: &str) -> bool {
    let bytes = |uuid: &str| hex::decode(uuid.replace('-', "")).ok().filter(|bytes| bytes.len() == 16);
    let (Some(one), Some(other)) = (bytes(one), bytes(other)) else { return false };
    let mut swapped = one.clone();
    [0..4, 4..6, 6..8].into_iter().for_each(|field| swapped[field].reverse());
    // Unset firmware gives every machine all zeros or all ones.
    one.iter().any(|byte| *byte != one[0]) && (one == other || swapped == other)
}

struct Bmc {
    client: Client,
    address: Url,
    username: String,
    password: String,
}

impl Redfish {
    async fn bmc(&self, target: &Target) -> Result<Bmc, OperationStatus> {
        let node = target.node.as_str();
        let address = self.nodes.get(node).ok_or_else(|| refused(format!("providers.redfish.nodes has no {node}")))?;
        let read = async |name: &str| {
            let path = self.credentials_dir.join(name);
            let content = tokio::fs::read_to_string(&path).await;
            let content = content.with_context(|| format!("cannot read {}", path.display()))?;
            anyhow::Ok(content.trim_end_matches(['\r', '\n']).to_owned())
        };
        credentials(async {
            let client = outbound::client_trusting(self.ca_file.as_deref()).await?;
            Ok(Bmc {
                client,
                address: address.parse()?,
                username: read("username").await?,
                password: read("password").await?,
            })
        })
        .await
    }
}

impl Bmc {
    async fn find_system(&self, uuid: &str) -> Result<(String, Value), OperationStatus> {
        let mut others = Vec::new();
        for member in self.read(SYSTEMS).await?["Members"].as_array().into_iter().flatten() {
            let path = text(&member["@odata.id"]);
            let system = self.read(path).await?;
            if is_same_uuid(text(&system["UUID"]), uuid) {
                return Ok((path.into(), system));
            }
            others.push(clip(text(&system["UUID"]), 40));
        }
        Err(refused(format!(
            "the BMC is for another machine: it has the UUID {}, and the Node has {uuid}",
            some_of(others)
        )))
    }

    async fn read_system(&self, path: &str, uuid: &str) -> Result<Value, OperationStatus> {
        let system = self.read(path).await?;
        if !is_same_uuid(text(&system["UUID"]), uuid) {
            return Err(refused("the BMC is for another machine now"));
        }
        Ok(system)
    }

    /// A read that fails has changed nothing, whatever its error.
    async fn read(&self, path: &str) -> Result<Value, OperationStatus> {
        let read = async {
            let reply = self.send(path, None).await?;
            serde_json::from_str(&reply.body).map_err(|_| reply.unreadable("Redfish's JSON"))
        };
        read.await.map_err(|error| if error.outcome == Outcome::Unknown { unsent(error.message) } else { error })
    }

    /// The password goes to no other host, whatever path the BMC names.
    async fn send(&self, path: &str, body: Option<Value>) -> Result<Exchange, OperationStatus> {
        let url = self.address.join(path).ok().filter(|url| !path.is_empty() && url.origin() == self.address.origin());
        let url = url.ok_or_else(|| refused("the BMC names an address that is not its own"))?;
        let request =
            body.map_or_else(|| self.client.get(url.clone()), |body| self.client.post(url.clone()).json(&body));
        let (client, request) = request.basic_auth(&self.username, Some(&self.password)).build_split();
        let request = request.map_err(|error| unsent(outbound::describe(error)))?;
        let login = request.headers().get("authorization").and_then(|header| header.to_str().ok()).unwrap_or_default();
        let login = login.trim_start_matches("Basic ").to_owned();
        let reply =
            Exchange::make(reqwest::RequestBuilder::from_parts(client, request), &[&login, &self.password]).await?;
        if reply.status.is_success() {
            return Ok(reply);
        }
        let cause = match reply.status.as_u16() {
            401 => "the user name or the password is wrong",
            403 => "the account lacks the Operator role",
            429 => "the BMC is throttling its requests",
            500.. => "the BMC has an error of its own",
            _ => "the request was refused",
        };
        let error = serde_json::from_str::<Value>(&reply.body).unwrap_or_default();
        Err(reply.answer(format!(
            "{cause} (HTTP {}: {})",
            reply.status.as_u16(),
            clip(text(&error["error"]["message"]), 120)
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uuid_matches_in_either_byte_order_and_an_unset_one_never_does() {
        let node = "4c4c4544-0042-3510-8052-b4c04f564433";
        for (bmc, want) in [
            ("4C4C4544-0042-3510-8052-B4C04F564433", true),
            ("44454c4c-4200-1035-8052-b4c04f564433", true),
            ("4c4c4544-0042-3510-8052-b4c04f564434", false),
            ("", false),
        ] {
            assert_eq!(is_same_uuid(bmc, node), want, "{bmc}");
        }
        for unset in ["", "00000000-0000-0000-0000-000000000000", "ffffffff-ffff-ffff-ffff-ffffffffffff"] {
            assert!(!is_same_uuid(unset, unset), "{unset}");
        }
    }
}
