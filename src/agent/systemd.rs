//! systemd's D-Bus API. Each use makes its own connection, so a hung call holds up no other.

use std::fmt;
use std::io::{self, ErrorKind};

use anyhow::{anyhow, ensure};
use serde::Serialize;
use tokio::time::timeout;
use zbus::message::Body;
use zbus::{DynamicType, OwnedObjectPath, OwnedVariant, Variant};

use super::dbus::{Connection, Object, Refusal};
use super::host::Host;
use crate::model::time::Period;

const BUS_SOCKET: &str = "/run/dbus/system_bus_socket";
/// Works with no bus daemon. systemd calls it private, so it is only the fallback.
const PRIVATE_SOCKET: &str = "/run/systemd/private";
const BUS: Object =
    Object { service: "org.freedesktop.DBus", path: "/org/freedesktop/DBus", interface: "org.freedesktop.DBus" };
const MANAGER: Object = Object {
    service: "org.freedesktop.systemd1",
    path: "/org/freedesktop/systemd1",
    interface: "org.freedesktop.systemd1.Manager",
};
const LOGIN: Object = Object {
    service: "org.freedesktop.login1",
    path: "/org/freedesktop/login1",
    interface: "org.freedesktop.login1.Manager",
};
const INVALID_NAME: &str = "org.freedesktop.DBus.Error.InvalidArgs";

#[derive(Clone, Debug, PartialEq)]
pub struct Unit {
    pub name: String,
    pub load: String,
    pub active: String,
    pub sub: String,
    /// The uptime at which it last became active, which tells one run from the next.
    pub started_at: Period,
}

impl Unit {
    pub fn is_masked(&self) -> bool {
        self.load == "masked"
    }

    pub fn is_running(&self) -> bool {
        matches!(self.active.as_str(), "active" | "reloading" | "refreshing")
    }

    /// `auto-restart` is the pause in a crash loop, not a start.
    pub fn is_starting(&self) -> bool {
        self.active == "activating" && !self.sub.starts_with("auto-restart")
    }
}

/// Why neither socket led to systemd.
#[derive(Debug)]
pub struct Unreachable {
    pub sign: Sign,
    message: String,
}

/// What a failed connection says about systemd itself, from the least telling to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sign {
    /// Nothing: the bus is down, or the agent was refused, or it did not understand the reply.
    None,
    /// Nothing listens on systemd's own socket, which it closes when it freezes.
    Closed,
    /// A call was on its way to systemd, and no answer came.
    Silent,
}

impl fmt::Display for Unreachable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Unreachable {}

pub struct Systemd {
    connection: Connection,
    on_bus: bool,
}

impl Systemd {
    /// Returns once systemd itself has answered. Each of the two sockets gets half of `limit`.
    pub async fn connect(host: &Host, limit: Period) -> Result<Self, Unreachable> {
        let (bus_sign, bus_error) = match Self::through(host, BUS_SOCKET, limit.half()).await {
            Ok(systemd) => return Ok(systemd),
            Err(failure) => failure,
        };
        Self::through(host, PRIVATE_SOCKET, limit.half()).await.map_err(|(sign, error)| Unreachable {
            sign: sign.max(bus_sign),
            message: format!("no answer on {BUS_SOCKET} ({bus_error}) or on {PRIVATE_SOCKET} ({error})"),
        })
    }

    async fn through(host: &Host, socket: &str, limit: Period) -> Result<Self, (Sign, anyhow::Error)> {
        let on_bus = socket == BUS_SOCKET;
        // Until the bus has answered, a silence is the bus daemon's.
        let mut waiting_for_systemd = !on_bus;
        let answered = async {
            let mut connection = Connection::open(&host.path(socket)).await?;
            if on_bus {
                connection.call(BUS, "Hello", &()).await?;
                waiting_for_systemd = true;
            }
            connection.call(Object { interface: "org.freedesktop.DBus.Peer", ..MANAGER }, "Ping", &()).await?;
            anyhow::Ok(Self { connection, on_bus })
        };
        match timeout(limit.std(), answered).await {
            Ok(Ok(systemd)) => Ok(systemd),
            Ok(Err(error)) if !on_bus && is_closed(&error) => Err((Sign::Closed, error)),
            Ok(Err(error)) => Err((Sign::None, error)),
            Err(_) => {
                let sign = if waiting_for_systemd { Sign::Silent } else { Sign::None };
                Err((sign, anyhow!("timed out after {limit}")))
            }
        }
    }

    async fn call(&mut self, method: &str, arguments: &(impl Serialize + DynamicType)) -> anyhow::Result<Body> {
        self.connection.call(MANAGER, method, arguments).await
    }

    async fn property(&mut self, unit: &str, name: &str) -> anyhow::Result<OwnedVariant> {
        let object = Object { path: unit, interface: "org.freedesktop.DBus.Properties", ..MANAGER };
        Ok(self.connection.call(object, "Get", &("org.freedesktop.systemd1.Unit", name)).await?.deserialize()?)
    }

    /// The unit, if there is one of this name. It uses only calls that systemd 219 has.
    pub async fn unit(&mut self, name: &str) -> anyhow::Result<Option<Unit>> {
        let name = if name.ends_with(".service") { name.into() } else { format!("{name}.service") };
        let path: OwnedObjectPath = match self.call("LoadUnit", &(&name,)).await {
            Err(error) if error.downcast_ref::<Refusal>().is_some_and(|it| it.name == INVALID_NAME) => return Ok(None),
            reply => reply?.deserialize()?,
        };
        let load = String::try_from(self.property(&path, "LoadState").await?)?;
        if load == "not-found" {
            return Ok(None);
        }
        let active = self.property(&path, "ActiveState").await?.try_into()?;
        let sub = self.property(&path, "SubState").await?.try_into()?;
        let micros = u64::try_from(self.property(&path, "ActiveEnterTimestampMonotonic").await?)?;
        Ok(Some(Unit { name, load, active, sub, started_at: Period::millis(micros / 1000) }))
    }

    pub async fn is_enabled(&mut self, unit: &str) -> bool {
        let reply = self.call("GetUnitFileState", &(unit,)).await;
        reply.is_ok_and(|state| state.deserialize::<&str>().is_ok_and(|state| state.starts_with("enabled")))
    }

    /// Returns when the restart job has ended.
    pub async fn restart(&mut self, unit: &str) -> anyhow::Result<()> {
        // The start limit counts manual starts too. The call fails for a unit that is not loaded, which has no count.
        self.call("ResetFailedUnit", &(unit,)).await.ok();
        self.run_job("RestartUnit", &(unit, "replace")).await
    }

    /// Has systemd run a command once, as the unit `name`, with its output going to the host's file `output`.
    pub async fn run_once(&mut self, name: &str, command: &[&str], output: &str, limit: Period) -> anyhow::Result<()> {
        let properties = [
            ("Type", Variant::from("oneshot")),
            ("ExecStart", Variant::from(vec![(command[0], command.to_vec(), false)])),
            ("StandardOutputFile", Variant::from(output)),
            ("TimeoutStartUSec", Variant::from(u64::try_from(limit.std().as_micros())?)),
            ("CollectMode", Variant::from("inactive-or-failed")),
        ];
        let other_units: &[(&str, &[(&str, Variant)])] = &[];
        self.run_job("StartTransientUnit", &(name, "fail", &properties[..], other_units)).await
    }

    /// Makes a call that queues a job, and waits for the job's end.
    async fn run_job(&mut self, method: &str, arguments: &(impl Serialize + DynamicType)) -> anyhow::Result<()> {
        if self.on_bus {
            let rule = format!("type='signal',sender='{}',member='JobRemoved'", MANAGER.service);
            self.connection.call(BUS, "AddMatch", &(rule,)).await?;
        }
        self.call("Subscribe", &()).await?;
        let job: OwnedObjectPath = self.call(method, arguments).await?.deserialize()?;
        loop {
            let (_, ended, _, result): (u32, OwnedObjectPath, String, String) =
                self.connection.signal("JobRemoved").await?.deserialize()?;
            if ended == job {
                ensure!(result == "done", "systemd's job ended as `{result}`");
                return Ok(());
            }
        }
    }

    /// The orderly reboot. The manager's own `Reboot` would not stop the services.
    pub async fn reboot(&mut self) -> anyhow::Result<()> {
        if !self.on_bus || self.connection.call(LOGIN, "Reboot", &(false,)).await.is_err() {
            self.call("StartUnit", &("reboot.target", "replace-irreversibly")).await?;
        }
        Ok(())
    }
}

/// `WouldBlock` is a listener whose queue is full.
fn is_closed(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    matches!(kind, Some(ErrorKind::ConnectionRefused | ErrorKind::NotFound | ErrorKind::WouldBlock))
}
