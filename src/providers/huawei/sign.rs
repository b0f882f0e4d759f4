//! Huawei Cloud's request signature, `SDK-HMAC-SHA256`.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use reqwest::Url;
use ring::hmac;
use sha2::{Digest, Sha256};

const SCHEME: &str = "SDK-HMAC-SHA256";
/// The signature escapes every byte except the unreserved characters of RFC 3986.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

fn encode(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, ESCAPED)
}

/// The `Authorization` header. `headers` must have `x-sdk-date`, and the URL's path must need no escaping.
pub fn authorization(
    access: &str,
    secret: &str,
    method: &str,
    url: &Url,
    headers: &[(&str, &str)],
    body: &str,
) -> String {
    let mut query: Vec<_> = url.query_pairs().collect();
    query.sort();
    let query: Vec<_> = query.iter().map(|(key, value)| format!("{}={}", encode(key), encode(value))).collect();
    let signed = headers.iter().filter(|(name, _)| !name.contains('_'));
    let mut signed: Vec<_> = signed.map(|(name, value)| (name.to_ascii_lowercase(), value.trim())).collect();
    signed.sort();
    let names = signed.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(";");
    let lines: String = signed.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
    let path = url.path().trim_end_matches('/');
    let query = query.join("&");
    let digest = hex::encode(Sha256::digest(body));
    let canonical = format!("{method}\n{path}/\n{query}\n{lines}\n{names}\n{digest}");

    let date = signed.iter().find(|(name, _)| name == "x-sdk-date").map_or("", |(_, date)| date);
    let to_sign = format!("{SCHEME}\n{date}\n{}", hex::encode(Sha256::digest(canonical)));
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), to_sign.as_bytes());
    format!("{SCHEME} Access={access}, SignedHeaders={names}, Signature={}", hex::encode(signature))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unreserved_characters_are_left_unescaped() {
        assert_eq!(encode("aZ9-_.~ +/*池").to_string(), "aZ9-_.~%20%2B%2F%2A%E6%B1%A0");
    }

    /// The vectors are those of Huawei Cloud's Python and Go SDKs.
    #[test]
    fn the_sdks_vectors_are_reproduced() {
        let unsigned = ("TEST_UNDERSCORE", "TEST_VALUE");
        let python = [("X-Sdk-Date", "20200608T023900Z"), ("Host", "service.endpoint.myhuaweicloud.com"), unsigned];
        let go = [("X-Sdk-Date", "20060102T150405Z"), unsigned];
        let (python, go) = ((&python[..], "host;x-sdk-date"), (&go[..], "x-sdk-date"));
        for ((headers, names), method, path, body, signature) in [
            (
                python,
                "GET",
                "/resources?size=1",
                "",
                "cfb4171acec81de07d50e53d57eb77edd537414d66ddb1d7d780f128e12cd842",
            ),
            (
                python,
                "POST",
                "/resources?size=1",
                r#"{"name":"test","id":1}"#,
                "436b1ac0a1ae03705934bb70ef2f2e09f7bfed2117d731a38235053199323a1f",
            ),
            (go, "GET", "/path?limit=1", "", "5a2ce64c865e0e6046321c6f3d5a77ba8413eeaf355c3166c03d58d02ac79624"),
            (
                go,
                "POST",
                "/path?key=value",
                "{\"Name\":\"test\",\"Id\":1}\n",
                "cecc2af119b18ab70b4d094c0750f3b42c02f254903179a0fc2cc72fc9db4f59",
            ),
        ] {
            let url = Url::parse(&format!("https://example.com{path}")).unwrap();
            let want = format!("SDK-HMAC-SHA256 Access=AccessKey, SignedHeaders={names}, Signature={signature}");
            assert_eq!(authorization("AccessKey", "SecretKey", method, &url, headers, body), want);
        }
    }
}
