//! The operator's own steps around a repair.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Endpoint, section};
use crate::model::HookPoint;
use crate::model::time::Period;

section! {
    Hooks {
        /// Run in order on a node that is cordoned, before any pod leaves it.
        pub before_drain: Vec<Hook> = Vec::new(),
        /// Run in order once the node has recovered, while it is still marked. Each has the same keys as in `beforeDrain`.
        pub before_return: Vec<Hook> = Vec::new(),
    }
}

section! {
    Hook {
        /// Names it in messages, in its webhook's body and in its Job's name.
        pub name: String = String::new(),
        pub webhook: Endpoint = Endpoint::default(),
        pub job: JobTemplate = JobTemplate::default(),
        /// It has failed if it has not passed in this time.
        pub timeout: Period = Period::minutes(10),
        /// When it fails: `fail` the repair, or `continue` with it.
        pub on_failure: OnFailure = OnFailure::Fail,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnFailure {
    Fail,
    Continue,
}

section! {
    JobTemplate {
        /// The namespace of the CronJob and of its Jobs. The chart's `jobs.namespaces` must list it.
        pub namespace: String = String::new(),
        /// A suspended CronJob, from whose template the Job is made.
        pub cron_job: String = String::new(),
        /// Run the Job on the node itself, in spite of its marks.
        pub on_node: bool = false,
    }
}

impl Hooks {
    pub fn at(&self, point: HookPoint) -> &[Hook] {
        match point {
            HookPoint::BeforeDrain => &self.before_drain,
            HookPoint::BeforeReturn => &self.before_return,
        }
    }

    pub fn all(&self) -> impl Iterator<Item = (HookPoint, &Hook)> {
        let points = [HookPoint::BeforeDrain, HookPoint::BeforeReturn];
        points.into_iter().flat_map(|point| self.at(point).iter().map(move |hook| (point, hook)))
    }
}

impl JobTemplate {
    pub fn is_set(&self) -> bool {
        *self != Self::default()
    }
}
