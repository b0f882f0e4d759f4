//! A fake systemd, behind the system bus and on its private socket. It differs between the two as systemd 252 does.

use std::{fs, path::PathBuf};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
};
use zbus::{
    OwnedObjectPath, OwnedVariant, Variant,
    message::{Message, PrimaryHeader},
};

use super::host::{Shared, State};

const BUS: &str = "org.freedesktop.DBus";
const SYSTEMD: &str = "org.freedesktop.systemd1";
/// Takes the place of [`SYSTEMD`] while zbus builds a message, since zbus allows no such sender.
const PLACEHOLDER: &str = ":placeholder.of24letters";
const UNITS: &str = "/org/freedesktop/systemd1/unit/";

/// How one of the two sockets behaves.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Socket {
    #[default]
    Works,
    /// It takes connections and says nothing.
    Hangs,
    /// As SELinux does: it hangs up on the client.
    Refuses,
}

struct Client {
    on_bus: bool,
    said_hello: bool,
    subscribed: bool,
    has_match: bool,
    root: PathBuf,
}

pub async fn serve(stream: UnixStream, shared: Shared, on_bus: bool) -> anyhow::Result<()> {
    let (socket, root) = {
        let state = shared.lock().unwrap();
        (if on_bus { state.bus } else { state.private }, state.root.clone())
    };
    let mut stream = BufReader::new(stream);
    match socket {
        Socket::Works => authenticate(&mut stream).await?,
        Socket::Hangs => return Ok(stream.read_to_end(&mut Vec::new()).await.map(drop)?),
        Socket::Refuses => return Ok(()),
    }
    let mut client = Client { on_bus, said_hello: false, subscribed: false, has_match: false, root };
    loop {
        let mut bytes = vec![0; 16];
        stream.read_exact(&mut bytes).await?;
        bytes.resize(PrimaryHeader::parse_with_len(&bytes)?.1, 0);
        stream.read_exact(&mut bytes[16..]).await?;
        let messages = client.answer(&Message::from_parts(bytes, &mut Vec::new())?, &mut shared.lock().unwrap())?;
        for message in messages {
            let mut bytes = message.data().to_vec();
            if let Some(at) = memchr::memmem::find(&bytes, PLACEHOLDER.as_bytes()) {
                bytes[at..][..SYSTEMD.len()].copy_from_slice(SYSTEMD.as_bytes());
            }
            stream.write_all(&bytes).await?;
        }
    }
}

async fn authenticate(stream: &mut BufReader<UnixStream>) -> anyhow::Result<()> {
    loop {
        let mut line = String::new();
        anyhow::ensure!(stream.read_line(&mut line).await? > 0, "the client has gone");
        let reply = match line.trim() {
            "BEGIN" => return Ok(()),
            line if line.starts_with("\0AUTH EXTERNAL ") => "OK 0123456789abcdef0123456789abcdef",
            _ => "ERROR",
        };
        stream.write_all(format!("{reply}\r\n").as_bytes()).await?;
    }
}

fn path(text: String) -> OwnedObjectPath {
    text.try_into().unwrap()
}

impl Client {
    fn sender(&self) -> &'static str {
        if self.on_bus { ":1.1" } else { PLACEHOLDER }
    }

    fn error(&self, call: &Message, name: &str) -> zbus::Result<Vec<Message>> {
        let error = Message::error(&call.header(), format!("{BUS}.Error.{name}")).sender(self.sender());
        Ok(vec![error.build(&name)?])
    }

    fn answer(&mut self, call: &Message, state: &mut State) -> zbus::Result<Vec<Message>> {
        let header = call.header();
        let (service, member) = (header.destination().unwrap().as_str(), header.member().unwrap().as_str());
        let reply = |sender| Message::method_return(&header).sender(sender);
        match (service, member) {
            (BUS, "Hello") if self.on_bus => {
                self.said_hello = true;
                Ok(vec![reply(BUS).build(&":1.7")?])
            }
            _ if self.on_bus && !self.said_hello => self.error(call, "AccessDenied"),
            (BUS, "AddMatch") if self.on_bus => {
                self.has_match = true;
                Ok(vec![reply(BUS).build(&())?])
            }
            _ if state.systemd_frozen => Ok(vec![]),
            (SYSTEMD, _) => self.answer_as_systemd(call, member, state),
            // It is accepted and never happens, like a shutdown that hangs.
            ("org.freedesktop.login1", "Reboot") if self.on_bus => {
                state.acts.push("Reboot through logind".into());
                Ok(vec![reply(":1.2").build(&())?])
            }
            _ => self.error(call, "UnknownObject"),
        }
    }

    /// Of the manager's ways to read a unit, it has only those of systemd 219.
    fn answer_as_systemd(&mut self, call: &Message, member: &str, state: &mut State) -> zbus::Result<Vec<Message>> {
        let (header, body) = (call.header(), call.body());
        let reply = Message::method_return(&header).sender(self.sender());
        let message = match member {
            "Ping" => reply.build(&()),
            "Subscribe" => {
                self.subscribed = true;
                reply.build(&())
            }
            "GetUnitFileState" => reply.build(&"disabled"),
            "LoadUnit" => {
                let escaped = body.deserialize::<&str>()?.replace('.', "_2e").replace('-', "_2d");
                reply.build(&path(format!("{UNITS}{escaped}")))
            }
            "Get" => {
                let name = header.path().unwrap().trim_start_matches(UNITS).replace("_2e", ".").replace("_2d", "-");
                let [load, active, sub] = state.units.get(&name).copied().unwrap_or(["not-found", "inactive", "dead"]);
                reply.build(&match body.deserialize::<(&str, &str)>()?.1 {
                    "LoadState" => Variant::from(load),
                    "ActiveState" => active.into(),
                    "SubState" => sub.into(),
                    "ActiveEnterTimestampMonotonic" => state.started.get(&name).copied().unwrap_or(0).into(),
                    _ => return self.error(call, "UnknownProperty"),
                })
            }
            "ResetFailedUnit" => {
                state.acts.push(format!("{member} {}", body.deserialize::<&str>()?));
                reply.build(&())
            }
            "RestartUnit" | "StartUnit" => {
                let (unit, _mode): (&str, &str) = body.deserialize()?;
                state.acts.push(format!("{member} {unit}"));
                state.start(unit);
                return self.job(call, unit);
            }
            "StartTransientUnit" => {
                type Properties = Vec<(String, OwnedVariant)>;
                let (unit, _mode, properties, _): (String, String, Properties, Vec<(String, Properties)>) =
                    body.deserialize()?;
                let (_, file) = properties.into_iter().find(|(name, _)| name == "StandardOutputFile").unwrap();
                fs::write(self.root.join(&String::try_from(file)?[1..]), &state.journal).unwrap();
                if let Some(unit) = state.started_meanwhile.take() {
                    state.start(unit);
                }
                return self.job(call, &unit);
            }
            _ => return self.error(call, "UnknownMethod"),
        };
        Ok(vec![message?])
    }

    /// The reply that names a job, the end of another job, and the end of this one.
    fn job(&self, call: &Message, unit: &str) -> zbus::Result<Vec<Message>> {
        let job = |id: u32| path(format!("/org/freedesktop/systemd1/job/{id}"));
        let mut messages = vec![Message::method_return(&call.header()).sender(self.sender()).build(&job(2))?];
        // Every client of the private socket gets the signals. One on the bus must ask both systemd and the bus.
        if !self.on_bus || self.subscribed && self.has_match {
            for (id, result) in [(1, "failed"), (2, "done")] {
                let signal = Message::signal("/org/freedesktop/systemd1", format!("{SYSTEMD}.Manager"), "JobRemoved");
                messages.push(signal.sender(self.sender()).build(&(id, job(id), unit, result))?);
            }
        }
        Ok(messages)
    }
}
