//! A D-Bus connection that makes one call at a time.
//!
//! zbus encodes and decodes the messages. Its own connection cannot be used, because it drops the connection at the
//! first message from systemd's private socket; see [`accept_any_sender`].

use std::fmt;
use std::path::Path;

use anyhow::ensure;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use zbus::DynamicType;
use zbus::message::{Body, Message, PrimaryHeader, Type};

/// The fixed part of a header, which gives the length of the whole message.
const FIXED_HEADER: usize = 16;
/// How the header's field for the sender begins: its code, and the signature of a string.
const SENDER_FIELD: [u8; 4] = [7, 1, b's', 0];

/// Whom a call is for.
#[derive(Clone, Copy)]
pub struct Object<'a> {
    pub service: &'a str,
    pub path: &'a str,
    pub interface: &'a str,
}

/// A reply that says no.
#[derive(Debug)]
pub struct Refusal {
    pub name: String,
    text: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.text)
    }
}

impl std::error::Error for Refusal {}

pub struct Connection(BufReader<UnixStream>);

impl Connection {
    pub async fn open(socket: &Path) -> anyhow::Result<Self> {
        let mut stream = BufReader::new(UnixStream::connect(socket).await?);
        let user = hex::encode(rustix::process::geteuid().as_raw().to_string());
        // No message is sent until the reply has come. systemd can overlook one that arrives together with `BEGIN`.
        stream.write_all(format!("\0AUTH EXTERNAL {user}\r\nBEGIN\r\n").as_bytes()).await?;
        let mut reply = String::new();
        stream.read_line(&mut reply).await?;
        ensure!(reply.starts_with("OK "), "the agent was not let in");
        Ok(Self(stream))
    }

    /// The body of the reply. Signals that come before it are dropped.
    pub async fn call(
        &mut self,
        object: Object<'_>,
        method: &str,
        arguments: &(impl Serialize + DynamicType),
    ) -> anyhow::Result<Body> {
        let call = Message::method_call(object.path, method).destination(object.service).interface(object.interface);
        let call = call.build(arguments)?;
        self.0.write_all(call.data()).await?;
        loop {
            let message = self.receive().await?;
            let header = message.header();
            if header.reply_serial() != Some(call.primary_header().serial_num()) {
                continue;
            }
            let Some(name) = header.error_name() else { return Ok(message.body()) };
            let text = message.body().deserialize().unwrap_or_default();
            return Err(Refusal { name: name.to_string(), text }.into());
        }
    }

    /// The body of the next signal of this name.
    pub async fn signal(&mut self, name: &str) -> anyhow::Result<Body> {
        loop {
            let message = self.receive().await?;
            if message.message_type() == Type::Signal && message.header().member().is_some_and(|it| it.as_str() == name)
            {
                return Ok(message.body());
            }
        }
    }

    async fn receive(&mut self) -> anyhow::Result<Message> {
        let mut bytes = vec![0; FIXED_HEADER];
        self.0.read_exact(&mut bytes).await?;
        let (header, length) = PrimaryHeader::parse_with_len(&bytes)?;
        bytes.resize(length, 0);
        self.0.read_exact(&mut bytes[FIXED_HEADER..]).await?;
        accept_any_sender(&mut bytes[FIXED_HEADER..length - header.body_len() as usize]);
        Ok(Message::from_parts(bytes, &mut Vec::new())?)
    }
}

/// On its private socket, systemd gives its sender as `org.freedesktop.systemd1`. zbus accepts only a name that begins
/// with a colon, as those on a bus do. The agent never reads the sender, so its first letter is overwritten.
fn accept_any_sender(fields: &mut [u8]) {
    // Each field begins at a multiple of 8. The name follows the field's first four bytes and its own length.
    let field = fields.chunks(8).position(|chunk| chunk.starts_with(&SENDER_FIELD));
    if let Some(first_letter) = field.and_then(|index| fields.get_mut(index * 8 + 8)) {
        *first_letter = b':';
    }
}
