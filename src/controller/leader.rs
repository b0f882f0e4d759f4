//! Leader election on a Lease. It only saves work: two leaders are safe, since every write is a compare-and-swap.
//!
//! Followers watch the Lease, so that they take over the moment it is given up, and time its expiry on their own clock.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use tokio::sync::Notify;
use tracing::{info, warn};

use super::Context;
use crate::api::LEASE;
use crate::k8s::watch::{self, Event};
use crate::k8s::{self, Decoded, timed};
use crate::model::time;
use crate::service;

const LEASE_SECONDS: u8 = 15;
const RENEW_EVERY: Duration = Duration::from_secs(4);
/// How long the others have to take a Lease that is offered to them.
const OFFER_STANDS: Duration = Duration::from_secs(5);
const STEP_DOWN_AFTER: Duration = Duration::from_secs(10);

pub struct Election {
    context: Arc<Context>,
    leases: Api<Lease>,
    /// The same after a restart, so that the restarted process need not wait for its own Lease to expire.
    identity: String,
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl Election {
    pub fn new(context: Arc<Context>, port: u16) -> Self {
        let leases = Api::namespaced(context.client.clone(), &context.namespace);
        Self { context, leases, identity: format!("{}_{port}", service::own_name()) }
    }

    pub async fn run(&self) {
        let given_up = Notify::new();
        let leases = Api::namespaced(self.context.client.clone(), &self.context.namespace);
        let watching = watch::all(leases, Some(format!("metadata.name={LEASE}")), |event| {
            if matches!(&event, Event::Changed(Decoded::Whole(lease)) if holder(lease).is_none()) {
                given_up.notify_one();
            }
        });
        tokio::join!(watching, self.campaign(&given_up));
    }

    async fn campaign(&self, given_up: &Notify) {
        let (mut observed, mut renewed) = ((None, Instant::now()), Instant::now());
        let note = |result| self.context.cache().problems.note_chore("take or renew the leader Lease", result);
        loop {
            match self.try_to_lead(&mut observed).await {
                Ok(leading) => {
                    renewed = Instant::now();
                    self.set(leading);
                    note(Ok(()));
                }
                Err(error) => {
                    if k8s::status_code(&error) != Some(409) {
                        let error = k8s::describe(&error);
                        warn!(namespace = self.context.namespace, error, "cannot take or renew the leader Lease");
                        note(Err(error));
                    }
                    if renewed.elapsed() > STEP_DOWN_AFTER {
                        self.set(false);
                    }
                }
            }
            tokio::select! {
                biased;
                () = self.context.hand_over.notified() => {
                    info!("this replica's node is not Ready or is being repaired, so it offers the Lease to the others");
                    self.set(false);
                    self.resign().await;
                    tokio::time::sleep(OFFER_STANDS).await;
                }
                _ = tokio::time::timeout(RENEW_EVERY, given_up.notified()) => {}
            }
        }
    }

    /// `observed` is the Lease's version, and since when it has had it.
    async fn try_to_lead(&self, observed: &mut (Option<String>, Instant)) -> kube::Result<bool> {
        let found = timed(self.leases.get_opt(LEASE)).await?;
        let version = found.as_ref().and_then(|lease| lease.metadata.resource_version.clone());
        if version != observed.0 {
            *observed = (version, Instant::now());
        }
        let taken = found.as_ref().and_then(holder).is_some_and(|holder| holder != self.identity);
        let is_anothers = taken && observed.1.elapsed() < Duration::from_secs(LEASE_SECONDS.into());
        self.context.is_unled.store(!is_anothers, Ordering::Relaxed);
        if is_anothers {
            return Ok(false);
        }
        let blindness = self.context.cache().problems.blindness().map(String::from);
        if let Some(error) = blindness {
            if found.as_ref().and_then(holder) == Some(&self.identity) {
                warn!(error, "this replica cannot read the cluster, so it gives up the Lease");
                self.set(false);
                self.resign().await;
            }
            return Ok(false);
        }
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LEASE_SECONDS.into()),
            renew_time: Some(MicroTime(time::now())),
            ..LeaseSpec::default()
        });
        let (params, metadata) =
            (PostParams::default(), ObjectMeta { name: Some(LEASE.into()), ..ObjectMeta::default() });
        match found {
            Some(lease) => timed(self.leases.replace(LEASE, &params, &Lease { spec, ..lease })).await?,
            None => timed(self.leases.create(&params, &Lease { metadata, spec })).await?,
        };
        Ok(true)
    }

    fn set(&self, leading: bool) {
        if self.context.leading.swap(leading, Ordering::Relaxed) != leading {
            info!(leading, "leadership changed");
            self.context.cache().snapshot.leading_since = time::now();
            self.context.wake.notify_one();
        }
    }

    pub async fn resign(&self) {
        let release = async {
            let lease = self.leases.get(LEASE).await?;
            if holder(&lease) == Some(&self.identity) {
                self.leases.replace(LEASE, &PostParams::default(), &Lease { spec: None, ..lease }).await?;
            }
            Ok(())
        };
        if let Err(error) = timed(release).await {
            warn!(error = k8s::describe(&error), "cannot give up the leader Lease; it will expire");
        }
    }
}
