//! A fake systemd on its private socket.

use std::os::unix::net::UnixStream;

use futures::StreamExt;
use zbus::{Connection, Guid, MessageStream, OwnedObjectPath, connection::Builder, message::Message};

use super::host::Shared;

pub async fn serve(stream: UnixStream, shared: Shared) -> zbus::Result<()> {
    let mut calls: MessageStream =
        Builder::unix_stream(stream).server(Guid::generate()).p2p().build_message_stream().await?;
    let connection = Connection::from(&calls);
    while let Some(call) = calls.next().await {
        if !shared.lock().unwrap().systemd_frozen {
            answer(&connection, &call?, &shared).await?;
        }
    }
    Ok(())
}

async fn answer(connection: &Connection, call: &Message, shared: &Shared) -> zbus::Result<()> {
    let (header, path) = (call.header(), |path: &str| OwnedObjectPath::try_from(path).unwrap());
    let member = header.member().unwrap().to_string();
    let note = |subject: &str| shared.lock().unwrap().acts.push(format!("{member} {subject}").trim().into());
    match member.as_str() {
        "Ping" | "Subscribe" => connection.reply(&header, &()).await,
        "GetUnitFileState" => connection.reply(&header, &"disabled").await,
        "ListUnitsByNames" => {
            let list = |name: String| {
                let [load, active, sub] =
                    shared.lock().unwrap().units.get(&name).copied().unwrap_or(["not-found", "inactive", "dead"]);
                (name, "", load, active, sub, "", path("/"), 0_u32, "", path("/"))
            };
            let units: Vec<_> = call.body().deserialize::<Vec<String>>()?.into_iter().map(list).collect();
            connection.reply(&header, &units).await
        }
        "ResetFailedUnit" => {
            note(&call.body().deserialize::<String>()?);
            connection.reply(&header, &()).await
        }
        "RestartUnit" => {
            let (unit, _mode): (String, String) = call.body().deserialize()?;
            note(&unit);
            shared.lock().unwrap().units.insert(unit.clone(), super::host::RUNNING);
            connection.reply(&header, &path("/job/2")).await?;
            for (id, result) in [(1_u32, "failed"), (2, "done")] {
                let (manager, ended) =
                    ("org.freedesktop.systemd1.Manager", (id, path(&format!("/job/{id}")), &unit, result));
                connection
                    .emit_signal(None::<&str>, "/org/freedesktop/systemd1", manager, "JobRemoved", &ended)
                    .await?;
            }
            Ok(())
        }
        // It is accepted and never happens, like a shutdown that hangs.
        "Reboot" => {
            note(header.interface().unwrap());
            connection.reply(&header, &()).await
        }
        _ => panic!("the agent called {member}"),
    }
}
