//! The webhook's bearer tokens.

use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};

use anyhow::Context as _;
use sha2::digest::Output;
use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

pub struct Tokens {
    /// `None`: anyone is let in.
    file: Option<PathBuf>,
    /// Digests have one length, so comparing them does not give away a token's.
    digests: RwLock<Vec<Output<Sha256>>>,
}

fn read(path: &Path) -> anyhow::Result<Vec<Output<Sha256>>> {
    let text =
        std::fs::read_to_string(path).with_context(|| format!("cannot read the token file {}", path.display()))?;
    let tokens = text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.is_empty());
    let digests: Vec<_> = tokens.map(Sha256::digest).collect();
    anyhow::ensure!(!digests.is_empty(), "the token file {} is empty; put a long random token in it", path.display());
    Ok(digests)
}

impl Tokens {
    pub fn open(file: Option<PathBuf>) -> anyhow::Result<Self> {
        Ok(Self { digests: RwLock::new(file.as_deref().map(read).transpose()?.unwrap_or_default()), file })
    }

    /// A file that is missing or empty for a moment leaves the tokens as they were.
    pub fn reload(&self) {
        if let Some(Ok(digests)) = self.file.as_deref().map(read) {
            *self.digests.write().unwrap_or_else(PoisonError::into_inner) = digests;
        }
    }

    pub fn admit(&self, authorization: Option<&str>) -> bool {
        let bearer = authorization
            .and_then(|value| value.split_once(' '))
            .filter(|(kind, _)| kind.eq_ignore_ascii_case("bearer"));
        let given = Sha256::digest(bearer.map_or("", |(_, token)| token.trim()));
        let digests = self.digests.read().unwrap_or_else(PoisonError::into_inner);
        self.file.is_none() || digests.iter().fold(Choice::from(0), |found, digest| found | digest.ct_eq(&given)).into()
    }
}
