//! The command line behind a proxy. Each case also runs with kubectl, which must take the same way.

use std::{
    fs, io,
    net::SocketAddr,
    process::Command,
    sync::{Arc, Mutex},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::Value;
use testkit::{
    cluster::Cluster,
    net::{Port, Task},
    process::{nodemend, run, stdout_of, tool},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsAcceptor;

/// This address reaches the lab's API server, yet does not count as loopback.
const REMOTE: &str = "0.0.0.0";
const LOOPBACK: &str = "127.0.0.1";
const SOCKS_VERSION: u8 = 5;
const TLS_HANDSHAKE: u8 = 22;

/// The `user:password` of each tunnel, or nothing for one without.
type Logins = Arc<Mutex<Vec<String>>>;

/// Speaks HTTP, HTTPS and SOCKS5 on one port. Every tunnel leads to the lab's API server, whatever was asked for.
struct Gateway {
    addr: SocketAddr,
    logins: Logins,
    _task: Task,
}

impl Gateway {
    async fn start(cluster: &Cluster) -> Self {
        let certs = cluster.dir().join("certs");
        let chain = CertificateDer::pem_file_iter(certs.join("apiserver.crt")).unwrap().map(Result::unwrap).collect();
        let key = PrivateKeyDer::from_pem_file(certs.join("apiserver.key")).unwrap();
        let provider = rustls::crypto::CryptoProvider::get_default().expect("the lab has chosen one").clone();
        let tls = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let tls = tls.with_no_client_auth().with_single_cert(chain, key).unwrap();
        let tls = TlsAcceptor::from(Arc::new(tls));
        let server: SocketAddr = cluster.api.url.trim_start_matches("https://").parse().unwrap();
        let listener = TcpListener::bind((LOOPBACK, 0)).await.unwrap();
        let (addr, logins) = (listener.local_addr().unwrap(), Logins::default());
        let seen = logins.clone();
        let task = Task::spawn(async move {
            loop {
                let (client, _) = listener.accept().await.unwrap();
                let (tls, seen) = (tls.clone(), seen.clone());
                tokio::spawn(async move {
                    let mut first = [0];
                    client.peek(&mut first).await?;
                    if first == [TLS_HANDSHAKE] {
                        relay(tls.accept(client).await?, server, seen).await
                    } else {
                        relay(client, server, seen).await
                    }
                });
            }
        });
        Self { addr, logins, _task: task }
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

async fn relay(client: impl Stream, server: SocketAddr, logins: Logins) -> io::Result<()> {
    let mut client = BufReader::new(client);
    let is_socks = client.fill_buf().await?.starts_with(&[SOCKS_VERSION]);
    let login = if is_socks { accept_socks(&mut client).await? } else { accept_connect(&mut client).await? };
    logins.lock().unwrap().push(login);
    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await.map(drop)
}

async fn accept_connect(client: &mut BufReader<impl Stream>) -> io::Result<String> {
    let mut login = String::new();
    loop {
        let mut line = String::new();
        client.read_line(&mut line).await?;
        if line.trim().is_empty() {
            break;
        }
        if line.to_lowercase().starts_with("proxy-authorization: basic ") {
            let encoded = line.split_whitespace().last().unwrap();
            login = String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
        }
    }
    let status = if login.starts_with("stranger:") { "407 Proxy Authentication Required" } else { "200 OK" };
    client.write_all(format!("HTTP/1.1 {status}\r\n\r\n").as_bytes()).await?;
    client.flush().await?;
    Ok(login)
}

/// Asks for a password, and takes only a request for an IPv4 address.
async fn accept_socks(client: &mut impl Stream) -> io::Result<String> {
    async fn field(client: &mut impl Stream) -> io::Result<String> {
        let mut bytes = vec![0; client.read_u8().await?.into()];
        client.read_exact(&mut bytes).await?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }
    let _version = client.read_u8().await?;
    let _methods = field(client).await?;
    client.write_all(&[SOCKS_VERSION, 2]).await?;
    let _version = client.read_u8().await?;
    let login = format!("{}:{}", field(client).await?, field(client).await?);
    client.write_all(&[1, 0]).await?;
    client.read_exact(&mut [0; 10]).await?;
    client.write_all(&[SOCKS_VERSION, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(login)
}

/// Points `command` at the API server as `host`. Each setting is a variable or `proxy-url`, as `name=value`.
fn configure(command: &mut Command, cluster: &Cluster, host: &str, settings: &str) {
    let mut config: Value = serde_json::from_slice(&fs::read(&cluster.kubeconfig).unwrap()).unwrap();
    let entry = &mut config["clusters"][0]["cluster"];
    entry["server"] = cluster.api.url.replace(LOOPBACK, host).into();
    entry["tls-server-name"] = "kubernetes".into();
    let path = cluster.dir().join("proxied.kubeconfig");
    command.env("KUBECONFIG", &path).env("HOME", cluster.dir());
    for name in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"] {
        command.env_remove(name).env_remove(name.to_lowercase());
    }
    for (name, value) in settings.split(' ').filter_map(|setting| setting.split_once('=')) {
        if name == "proxy-url" {
            entry[name] = value.into();
        } else {
            command.env(name, value);
        }
    }
    fs::write(path, config.to_string()).unwrap();
}

#[tokio::test]
async fn the_command_line_takes_the_way_that_kubectl_takes() {
    let cluster = Cluster::start().await;
    cluster.install_crds().await;
    let (gateway, closed) = (Gateway::start(&cluster).await, Port::reserve());
    let (direct, anonymous) = (None, Some(""));
    for (host, settings, want) in [
        (REMOTE, "", direct),
        (REMOTE, "HTTPS_PROXY=http://GATEWAY", anonymous),
        (REMOTE, "https_proxy=GATEWAY", anonymous),
        (REMOTE, "HTTPS_PROXY=GATEWAY/ https_proxy=CLOSED", anonymous),
        (REMOTE, "HTTP_PROXY=CLOSED ALL_PROXY=CLOSED", direct),
        (REMOTE, "HTTPS_PROXY=http://me:p%40ss@GATEWAY", Some("me:p@ss")),
        (REMOTE, "HTTPS_PROXY=https://me:p%40ss@GATEWAY", Some("me:p@ss")),
        (REMOTE, "HTTPS_PROXY=socks5://me:p%40ss@GATEWAY", Some("me:p@ss")),
        (REMOTE, "HTTPS_PROXY=GATEWAY NO_PROXY=*", direct),
        (REMOTE, "HTTPS_PROXY=GATEWAY no_proxy=<local>,0.0.0.0/8,", direct),
        (REMOTE, "HTTPS_PROXY=GATEWAY NO_PROXY=0.0.0.0:SERVER", direct),
        (REMOTE, "HTTPS_PROXY=GATEWAY NO_PROXY=0.0.0.0:1,10.0.0.0/8,", anonymous),
        (LOOPBACK, "HTTPS_PROXY=GATEWAY", direct),
        (LOOPBACK, "proxy-url=http://me:pass@GATEWAY HTTPS_PROXY=CLOSED NO_PROXY=*", Some("me:pass")),
    ] {
        let settings = settings.replace("GATEWAY", &gateway.addr.to_string());
        let settings = settings.replace("CLOSED", &closed.url());
        let settings = settings.replace("SERVER", cluster.api.url.rsplit(':').next().unwrap());
        for (mut command, args) in [(tool("kubectl"), "get --raw=/version"), (nodemend(), "status")] {
            configure(command.args(args.split(' ')), &cluster, host, &settings);
            stdout_of(command, "").await;
            let logins = std::mem::take(&mut *gateway.logins.lock().unwrap());
            assert_eq!(logins.last().map(String::as_str), want, "`{args}` at {host} with {settings}");
        }
    }
}

#[tokio::test]
async fn a_proxy_that_cannot_be_used_is_named_without_its_password() {
    let cluster = Cluster::start().await;
    let (gateway, port) = (Gateway::start(&cluster).await, Port::reserve());
    let (open, closed) = (gateway.addr, port.addr);
    for (settings, want) in [
        (format!("HTTPS_PROXY=ftp://me:secret@{open}"), "cannot use HTTPS_PROXY: its scheme is ftp".to_owned()),
        ("proxy-url=http://me:secret@127.0.0.1:port".into(), "the kubeconfig's proxy-url: it is not a URL".into()),
        (format!("HTTPS_PROXY=http://me:secret@{closed}"), format!("cannot connect through the proxy {closed}")),
        (format!("HTTPS_PROXY=http://stranger:secret@{open}"), "proxy authorization required".into()),
    ] {
        let mut command = nodemend();
        configure(command.arg("status"), &cluster, REMOTE, &settings);
        let output = run(command, "").await;
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains(&want) && !error.contains("secret"), "{settings}: {error}");
    }
}
