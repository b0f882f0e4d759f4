//! systemd's D-Bus API. Each use makes its own connection, so a hung call holds up no other.

use anyhow::{Context, bail};
use futures::TryStreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use tokio::time::timeout;
use zbus::connection::Builder;
use zbus::{Connection, DynamicType, MatchRule, MessageStream, OwnedObjectPath, Type};

use super::host::Host;
use crate::period::Period;

const BUS: &str = "/run/dbus/system_bus_socket";
/// Works with no bus daemon. systemd calls it private, so it is only the fallback.
const PRIVATE: &str = "/run/systemd/private";
const SERVICE: &str = "org.freedesktop.systemd1";
const PATH: &str = "/org/freedesktop/systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";

#[derive(Clone, Debug, PartialEq)]
pub struct Unit {
    pub name: String,
    pub load: String,
    pub active: String,
    pub sub: String,
}

type ListedUnit = (String, String, String, String, String, String, OwnedObjectPath, u32, String, OwnedObjectPath);

pub struct Systemd(Connection);

impl Systemd {
    /// Returns once systemd itself has answered. Each of the two sockets gets half of `limit`.
    pub async fn connect(host: &Host, limit: Period) -> anyhow::Result<Self> {
        let through = async |socket| {
            let answered = async {
                let builder = Builder::unix_stream(UnixStream::connect(host.path(socket)).await?.into_std()?);
                let systemd = Self(if socket == PRIVATE { builder.p2p() } else { builder }.build().await?);
                systemd.0.call_method(Some(SERVICE), PATH, Some("org.freedesktop.DBus.Peer"), "Ping", &()).await?;
                anyhow::Ok(systemd)
            };
            timeout(limit.half().std(), answered).await?
        };
        match through(BUS).await {
            Err(on_bus) => through(PRIVATE).await.map_err(|direct| {
                let both = format!("no answer on {BUS} ({on_bus}) or on {PRIVATE}");
                if on_bus.is::<tokio::time::error::Elapsed>() { on_bus.context(both) } else { direct.context(both) }
            }),
            connected => connected,
        }
    }

    async fn call<R: DeserializeOwned + Type>(
        &self,
        method: &str,
        body: &(impl Serialize + DynamicType),
    ) -> zbus::Result<R> {
        self.0.call_method(Some(SERVICE), PATH, Some(MANAGER), method, body).await?.body().deserialize()
    }

    /// Those of `names` that exist, in that order.
    pub async fn units(&self, names: &[String]) -> anyhow::Result<Vec<Unit>> {
        let names: Vec<_> = names.iter().map(|name| unit_name(name)).collect();
        let listed: Vec<ListedUnit> = self.call("ListUnitsByNames", &(names,)).await?;
        let units = listed.into_iter().map(|(name, _, load, active, sub, ..)| Unit { name, load, active, sub });
        Ok(units.filter(|unit| unit.load != "not-found").collect())
    }

    pub async fn is_enabled(&self, unit: &str) -> bool {
        self.call::<String>("GetUnitFileState", &(unit,)).await.is_ok_and(|state| state.starts_with("enabled"))
    }

    /// Returns when the restart job has ended.
    pub async fn restart(&self, unit: &str) -> anyhow::Result<()> {
        let rule = MatchRule::builder()
            .msg_type(zbus::message::Type::Signal)
            .interface(MANAGER)
            .member("JobRemoved")
            .build()?;
        let mut ended = MessageStream::for_match_rule(rule, &self.0, std::num::NonZero::new(1024)).await?;
        self.call::<()>("Subscribe", &()).await?;
        // The start limit counts manual starts too. The call fails for a unit that is not loaded, which has no count.
        self.call::<()>("ResetFailedUnit", &(unit,)).await.ok();
        let job: OwnedObjectPath = self.call("RestartUnit", &(unit, "replace")).await?;
        loop {
            let signal = ended.try_next().await?.context("systemd closed the connection")?;
            match signal.body().deserialize::<(u32, OwnedObjectPath, String, String)>()? {
                (_, other, ..) if other != job => {}
                (.., result) if result == "done" => return Ok(()),
                (.., result) => bail!("systemd's job ended as `{result}`"),
            }
        }
    }

    /// The orderly reboot. The manager's own `Reboot` would not stop the services.
    pub async fn reboot(&self) -> anyhow::Result<()> {
        let (login, path, interface) =
            ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager");
        if self.0.call_method(Some(login), path, Some(interface), "Reboot", &(false,)).await.is_err() {
            self.call::<OwnedObjectPath>("StartUnit", &("reboot.target", "replace-irreversibly")).await?;
        }
        Ok(())
    }
}

fn unit_name(name: &str) -> String {
    if name.ends_with(".service") { name.into() } else { format!("{name}.service") }
}
