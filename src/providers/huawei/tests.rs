//! Our requests and signatures, against those that Huawei Cloud's own SDK has sent.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::*;

#[derive(Deserialize)]
struct Sent {
    method: String,
    path: String,
    body: String,
    headers: BTreeMap<String, String>,
    authorization: String,
}

#[test]
fn each_order_is_the_sdks_request_and_has_its_signature() {
    let by_sdk: Vec<Sent> = serde_json::from_str(include_str!("../../../tests/data/huawei-sdk.json")).unwrap();
    let huawei = Huawei { cluster_id: "cluster".into(), ..Huawei::default() };
    let calls = [Call::PowerOff, Call::PowerOn, Call::Reset, Call::Replace];
    assert_eq!(by_sdk.len(), calls.len());
    for (call, sent) in calls.into_iter().zip(by_sdk) {
        let ours = huawei.order(&Attempt { call, instance: "instance".into(), ..Attempt::default() });
        assert_eq!(sent.path.split_once("/project/").unwrap().1, ours.path);
        assert_eq!((sent.method.as_str(), serde_json::from_str(&sent.body).ok()), (ours.method.as_str(), ours.body));

        let url = reqwest::Url::parse(&format!("http://{}{}", sent.headers["host"], sent.path)).unwrap();
        let headers: Vec<_> = sent.headers.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        let signed = sign::authorization("AccessKey", "SecretKey", &sent.method, &url, &headers, &sent.body);
        assert_eq!(signed, sent.authorization, "{call:?}");
    }
}
