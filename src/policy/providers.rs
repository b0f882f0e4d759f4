//! How to reach the clouds, the BMCs and the machine APIs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::section;

section! {
    Providers {
        pub huawei: Huawei = Huawei::default(),
        pub aws: Aws = Aws::default(),
        pub redfish: Redfish = Redfish::default(),
        pub cluster_api: ClusterApi = ClusterApi::default(),
    }
}

section! {
    Huawei {
        /// Such as `ap-southeast-3`.
        pub region: String = String::new(),
        /// The region's project. Without it, `HUAWEICLOUD_SDK_PROJECT_ID` from beside the keys.
        pub project_id: String = String::new(),
        /// On CCE, the cluster's ID.
        pub cluster_id: String = String::new(),
        /// The ECS API. Without it, Huawei Cloud's for the region.
        pub endpoint: String = String::new(),
        /// The CCE API. Without it, Huawei Cloud's for the region.
        pub cce_endpoint: String = String::new(),
        /// Holds the keys, in files named like the SDK's variables. If it does not exist, the variables are used.
        pub credentials_dir: PathBuf = "/etc/nodemend/huawei".into(),
    }
}

section! {
    Aws {
        /// Without it, the region of the zone in the node's provider ID, or else `AWS_REGION`.
        pub region: String = String::new(),
        /// The EC2 API. Without it, AWS's for the region.
        pub endpoint: String = String::new(),
        /// The Auto Scaling API. Without it, AWS's for the region.
        pub auto_scaling_endpoint: String = String::new(),
    }
}

section! {
    Redfish {
        /// By the name of a node: the address of its BMC, such as `https://10.0.8.21`.
        pub nodes: BTreeMap<String, String> = BTreeMap::new(),
        /// Holds the files `username` and `password`. They are read for each request.
        pub credentials_dir: PathBuf = "/etc/nodemend/redfish".into(),
        /// A PEM file of the authorities to trust for the BMCs, in place of the system's.
        pub ca_file: Option<PathBuf> = None,
    }
}

section! {
    ClusterApi {
        /// A kubeconfig file for the management cluster. Without it, this cluster manages itself.
        pub kubeconfig: Option<PathBuf> = None,
    }
}
