//! `make fuzz`: libFuzzer on the reader that `NODEMEND_FUZZ` names.

#![no_main]

use std::sync::LazyLock;

static READER: LazyLock<fn(&[u8]) -> bool> = LazyLock::new(|| match std::env::var("NODEMEND_FUZZ").as_deref() {
    Ok("notification") => fuzz::notification,
    Ok("policy") => fuzz::policy,
    _ => panic!("set NODEMEND_FUZZ to notification or policy"),
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    READER(bytes);
});
