//! Huawei Cloud's keys. They are read for each request, so a mounted Secret can be rotated.

use std::{env, fs};

use anyhow::ensure;

use crate::model::ids::is_id;
use crate::policy::Huawei;

const ACCESS: &str = "HUAWEICLOUD_SDK_AK";
const SECRET: &str = "HUAWEICLOUD_SDK_SK";
const TOKEN: &str = "HUAWEICLOUD_SDK_SECURITY_TOKEN";
const PROJECT: &str = "HUAWEICLOUD_SDK_PROJECT_ID";

/// Not `Debug`, so that it cannot reach a log.
pub struct Keys {
    pub access: String,
    pub secret: String,
    /// Empty unless the keys are temporary.
    pub token: String,
    pub project: String,
}

impl Keys {
    pub fn read(settings: &Huawei) -> anyhow::Result<Self> {
        let named = &settings.credentials_dir;
        // The kubelet swaps this link to update a Secret. Following it once gives keys that belong together.
        let dir = named.join("..data").canonicalize().or_else(|_| named.canonicalize()).ok();
        let value = |name: &str| {
            let text = dir.as_ref().map_or_else(|| env::var(name).ok(), |dir| fs::read_to_string(dir.join(name)).ok());
            text.unwrap_or_default().trim_start_matches('\u{feff}').trim().to_owned()
        };
        let projects = [settings.project_id.clone(), value(PROJECT), env::var(PROJECT).unwrap_or_default()];
        let project = projects.into_iter().find(|project| !project.is_empty()).unwrap_or_default();
        let keys = Self { access: value(ACCESS), secret: value(SECRET), token: value(TOKEN), project };
        ensure!(
            !keys.access.is_empty() && !keys.secret.is_empty(),
            "there are no keys; give {ACCESS} and {SECRET} as files in {}, or else as variables",
            named.display()
        );
        ensure!(is_id(&keys.project), "the project is not known; set providers.huawei.projectId");
        Ok(keys)
    }
}
