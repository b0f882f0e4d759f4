//! Why a repair or one of its steps has failed.

/// The kinds of failure. Each name is stored in the record, and is a label of a metric and of an alert.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumIter, strum::IntoStaticStr)]
pub enum FailureKind {
    /// The machine has booted, and has not recovered.
    NotCured,
    /// A method accepted, but the machine has not booted or no new node has joined.
    NotBack,
    /// No method accepted, or the one that did reports a failure.
    MethodFailed,
    /// A step beyond the reboot has not ended. It may still be running, or the machine may be off.
    StepUnfinished,
    DrainFailed,
    HookFailed,
    /// The node looks well, and nothing can confirm that.
    Unconfirmed,
    /// A retry or a later step was not taken, because of a check or a person.
    CalledOff,
    /// The repair's state was lost, or an earlier release ended it.
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FailureReason {
    pub kind: FailureKind,
    pub message: String,
}

impl FailureKind {
    pub fn because(self, message: impl Into<String>) -> FailureReason {
        FailureReason { kind: self, message: message.into() }
    }
}
