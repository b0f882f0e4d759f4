//! The server's certificate. It is read again when its files change, since certificates are renewed in place.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;
use tracing::error;

pub struct Tls {
    /// The certificate chain and its key.
    files: [PathBuf; 2],
    last_read: [Vec<u8>; 2],
    acceptor: TlsAcceptor,
}

fn read(files: &[PathBuf; 2]) -> [Vec<u8>; 2] {
    files.each_ref().map(|file| std::fs::read(file).unwrap_or_default())
}

fn accept_with(files: &[PathBuf; 2], [chain, key]: &[Vec<u8>; 2]) -> anyhow::Result<TlsAcceptor> {
    let [chain_file, key_file] = files.each_ref().map(|file| file.display());
    let chain =
        CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>().ok().filter(|chain| !chain.is_empty());
    let chain = chain.with_context(|| format!("cannot read a PEM certificate from {chain_file}"))?;
    let key =
        PrivateKeyDer::from_pem_slice(key).ok().with_context(|| format!("cannot read a PEM key from {key_file}"))?;
    let provider = CryptoProvider::get_default().context("TLS is not set up")?.clone();
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let config = builder.with_no_client_auth().with_single_cert(chain, key);
    Ok(Arc::new(config.with_context(|| format!("{key_file} is not a usable key for {chain_file}"))?).into())
}

impl Tls {
    pub fn open(certificate: PathBuf, key: PathBuf) -> anyhow::Result<Self> {
        let files = [certificate, key];
        let last_read = read(&files);
        Ok(Self { acceptor: accept_with(&files, &last_read)?, files, last_read })
    }

    pub(super) fn acceptor(&mut self) -> TlsAcceptor {
        let now = read(&self.files);
        if now != self.last_read {
            match accept_with(&self.files, &now) {
                Ok(acceptor) => self.acceptor = acceptor,
                Err(error) => error!(error = format!("{error:#}"), "the last good certificate stays in use"),
            }
            self.last_read = now;
        }
        self.acceptor.clone()
    }
}
