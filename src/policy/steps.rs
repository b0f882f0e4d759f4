//! The steps beyond the reboot, and one view of the settings that all steps have.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Endpoint, JobTemplate, PoolPolicy, section};
use crate::model::time::Period;
use crate::model::{Method, Step};

section! {
    PowerCycle {
        /// Switch a machine off and on again.
        pub enabled: bool = false,
        /// Tried in order: `huawei`, `aws`, `redfish`, `webhook`, `job`.
        pub methods: Vec<Method> = Vec::new(),
        /// How long the machine has to go off, and then again how long it has to recover.
        pub timeout: Period = Period::minutes(15),
        /// Make each one wait for `nodemend approve`.
        pub approval: bool = false,
        /// While the machine is off, have Kubernetes move its pods and volumes at once. It needs `huawei`, `aws` or `redfish`.
        pub fence: bool = false,
        pub webhook: Endpoint = Endpoint::default(),
        pub job: JobTemplate = JobTemplate::default(),
    }
}

section! {
    Rebuild {
        /// Allow this step, which destroys what is on the machine's disks.
        pub enabled: bool = false,
        /// Tried in order: `huawei`, `webhook` and `job`; for `replace` also `aws`, `karpenter` and `clusterApi`.
        pub methods: Vec<Method> = Vec::new(),
        /// How long it may take, from its order until the node has recovered or a new one is `Ready`.
        pub timeout: Period = Period::minutes(30),
        /// Make each one wait for `nodemend approve`. A node with local data always waits.
        pub approval: bool = true,
        pub webhook: Endpoint = Endpoint::default(),
        pub job: JobTemplate = JobTemplate::default(),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct StepPolicy<'a> {
    pub enabled: bool,
    pub methods: &'a [Method],
    pub timeout: Period,
    pub approval: bool,
    pub webhook: &'a Endpoint,
    pub job: &'a JobTemplate,
}

impl Rebuild {
    fn view(&self) -> StepPolicy<'_> {
        let Self { enabled, ref methods, timeout, approval, ref webhook, ref job } = *self;
        StepPolicy { enabled, methods, timeout, approval, webhook, job }
    }
}

impl PoolPolicy {
    pub fn step(&self, step: Step) -> StepPolicy<'_> {
        let super::Reboot { enabled, ref methods, approval, ref webhook, ref job, .. } = self.reboot;
        let reboot = StepPolicy { enabled, methods, timeout: self.verify.timeout, approval, webhook, job };
        match step {
            Step::Reboot => reboot,
            Step::PowerCycle => {
                let PowerCycle { enabled, ref methods, timeout, approval, ref webhook, ref job, .. } = self.power_cycle;
                StepPolicy { enabled, methods, timeout, approval, webhook, job }
            }
            Step::Reset => self.reset.view(),
            Step::Replace => self.replace.view(),
            // A drain needs no switch, since nothing asks for one unless an operator does.
            Step::Drain => StepPolicy { enabled: true, methods: &[], approval: false, ..reboot },
        }
    }

    pub fn allows(&self, step: Step) -> bool {
        self.step(step).enabled
    }

    /// The fault's steps that are enabled, in their order.
    pub fn steps_of(&self, fault: &str) -> impl Iterator<Item = Step> {
        let steps = self.faults.get(fault).into_iter().flat_map(|fault| &fault.steps);
        steps.copied().filter(|step| self.allows(*step))
    }

    pub fn first_step(&self, fault: &str) -> Option<Step> {
        self.steps_of(fault).next()
    }

    pub fn has_step(&self, fault: &str, step: Step) -> bool {
        self.faults.get(fault).is_some_and(|fault| fault.steps.contains(&step))
    }

    /// Whether the step may destroy what is on the machine's own disks.
    pub fn destroys_data(&self, step: Step) -> bool {
        let wipes = |method: &Method| method.abilities().power_off_wipes;
        step.is_rebuild() || step == Step::PowerCycle && self.power_cycle.methods.iter().any(wipes)
    }
}
