//! Which proxy the environment names for a URL, by the rules of Go's HTTP client and so of kubectl.
//!
//! The matchers of kube and hyper-util each read some common `NO_PROXY` lists otherwise, so neither is used.

use std::net::IpAddr;

use anyhow::{Context, ensure};
use ipnet::IpNet;
use reqwest::Url;

/// The proxy variables. One that is not set is empty.
#[derive(Default)]
pub struct Proxies {
    http: String,
    https: String,
    no_proxy: String,
}

/// The upper-case variable, or else the lower-case one.
fn variable(name: &str) -> String {
    let upper = std::env::var(name).unwrap_or_default();
    if upper.is_empty() { std::env::var(name.to_lowercase()).unwrap_or_default() } else { upper }
}

impl Proxies {
    pub fn from_env() -> Self {
        Self { http: variable("HTTP_PROXY"), https: variable("HTTPS_PROXY"), no_proxy: variable("NO_PROXY") }
    }

    /// Uses `ALL_PROXY` for a scheme that has no proxy of its own, as curl does and kubectl does not.
    pub fn or_all_proxy(mut self) -> Self {
        for proxy in [&mut self.http, &mut self.https] {
            if proxy.is_empty() {
                *proxy = variable("ALL_PROXY");
            }
        }
        self
    }

    /// `None` for a direct connection.
    pub fn choose(&self, url: &Url) -> anyhow::Result<Option<Url>> {
        let (name, proxy) =
            if url.scheme() == "https" { ("HTTPS_PROXY", &self.https) } else { ("HTTP_PROXY", &self.http) };
        if proxy.is_empty() || self.exempts(url) {
            return Ok(None);
        }
        parse(proxy).map(Some).with_context(|| format!("cannot use {name}"))
    }

    fn exempts(&self, url: &Url) -> bool {
        let host = url.host_str().unwrap_or_default();
        let loopback = host == "localhost" || address(host).is_some_and(|address| address.is_loopback());
        let list = self.no_proxy.to_lowercase();
        loopback || list.split(',').any(|entry| covers(entry.trim(), host, url.port_or_known_default()))
    }
}

/// A proxy's URL, whose scheme may be left out. An error never quotes it, because it may hold a password.
pub fn parse(proxy: &str) -> anyhow::Result<Url> {
    let default_scheme = if proxy.contains("://") { "" } else { "http://" };
    let url = Url::parse(&format!("{default_scheme}{proxy}")).context("it is not a URL")?;
    ensure!(url.has_host(), "it names no host");
    ensure!(
        ["http", "https", "socks5", "socks5h"].contains(&url.scheme()),
        "its scheme is {}, and must be http, https or socks5",
        url.scheme()
    );
    Ok(url)
}

fn address(host: &str) -> Option<IpAddr> {
    let address: IpAddr = host.trim_matches(['[', ']']).parse().ok()?;
    Some(address.to_canonical())
}

/// Whether one entry of `NO_PROXY` covers the host and port. An entry that makes no sense covers nothing.
fn covers(entry: &str, host: &str, port: Option<u16>) -> bool {
    if entry == "*" {
        return true;
    }
    if let Ok(network) = entry.parse::<IpNet>() {
        return address(host).is_some_and(|address| network.contains(&address));
    }
    // The colons of a bare IPv6 address introduce no port.
    let name = match entry.rsplit_once(':').filter(|_| address(entry).is_none()) {
        Some((name, only_port)) if only_port.parse().ok() == port => name,
        Some(_) => return false,
        None => entry,
    };
    if address(host).is_some() {
        return address(name) == address(host);
    }
    let is_under = |domain: &str| !domain.is_empty() && host.ends_with(&format!(".{domain}"));
    match name.strip_prefix("*.").or(name.strip_prefix('.')) {
        Some(domain) => is_under(domain),
        None => host == name || is_under(name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (no_proxy, url, proxied) in [
            ("", "https://api.example.com", true),
            ("", "https://localhost:6443", false),
            ("", "https://127.8.0.1", false),
            ("", "https://[::1]:6443", false),
            ("other.test,*", "https://10.0.0.1", false),
            ("example.com", "https://example.com", false),
            ("example.com", "https://api.eu.example.com", false),
            ("example.com", "https://badexample.com", true),
            (".example.com", "https://api.example.com", false),
            (".example.com", "https://example.com", true),
            ("*.example.com", "https://api.example.com", false),
            ("<local>, 169.254/16,, EXAMPLE.com ,", "https://API.example.com", false),
            (",", "https://example.com.", true),
            ("example.com:443", "https://api.example.com", false),
            ("example.com:443", "https://api.example.com:6443", true),
            ("10.0.0.1:6443", "https://10.0.0.1:6443", false),
            ("10.0.0.1:443", "https://10.0.0.1:6443", true),
            ("10.0.0.0/8", "https://10.9.8.7:6443", false),
            ("10.0.0.0/8", "https://11.9.8.7:6443", true),
            ("10.0.0.0/8", "https://api.example.com", true),
            (".0.1", "https://10.0.0.1", true),
            ("fd00::/8", "https://[fd00::1]:6443", false),
            ("fd00::1", "https://[fd00:0::1]:6443", false),
            ("[fd00::1]:6443", "https://[fd00::1]:6443", false),
            ("[fd00::1]:443", "https://[fd00::1]:6443", true),
            ("", "http://api.example.com", false),
        ] {
            let proxies = Proxies { https: "proxy:3128".into(), no_proxy: no_proxy.into(), ..Proxies::default() };
            let chosen = proxies.choose(&url.parse().unwrap()).unwrap();
            assert_eq!(chosen.as_ref().map(Url::as_str), proxied.then_some("http://proxy:3128/"), "{no_proxy} {url}");
        }
    }
}
