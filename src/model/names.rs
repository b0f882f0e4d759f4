//! A type for each kind of name, so that one cannot be passed for another. All are stored as plain strings.
//!
//! A large cluster repeats the names of pools and of built-in faults many times, so those need no allocation.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::ops::Deref;
use std::sync::LazyLock;

use arcstr::ArcStr;
use compact_str::CompactString;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use super::fault::BUILT_IN;

macro_rules! name {
    ($(#[$doc:meta])* $name:ident($text:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name($text);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl From<&$name> for $name {
            fn from(name: &$name) -> Self {
                name.clone()
            }
        }

        impl PartialEq<str> for $name {
            fn eq(&self, other: &str) -> bool {
                *self.0 == *other
            }
        }

        impl PartialEq<&str> for $name {
            fn eq(&self, other: &&str) -> bool {
                *self.0 == **other
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.as_str().fmt(f)
            }
        }

        impl JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                String::schema_name()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                String::json_schema(generator)
            }
        }
    };
}

name! {
    /// The name of a Node, which its `NodeHealth` shares.
    NodeName(Box<str>)
}

name! {
    /// The value of a node's pool label. It need not be a valid object name.
    PoolName(CompactString)
}

name! {
    /// A fault's name in the policy, and never one of its aliases.
    FaultName(FaultText)
}

/// One pointer, since each node has a probe for each built-in fault. Those names are shared.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "CompactString")]
struct FaultText(ArcStr);

impl<T: AsRef<str>> From<T> for FaultText {
    fn from(text: T) -> Self {
        static SHARED: LazyLock<Vec<ArcStr>> = LazyLock::new(|| BUILT_IN.iter().map(|it| it.name.into()).collect());
        let text = text.as_ref();
        Self(SHARED.iter().find(|name| *name == text).cloned().unwrap_or_else(|| text.into()))
    }
}

impl Deref for FaultText {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

name! {
    /// The UID of a Kubernetes object.
    Uid(Box<str>)
}

name! {
    /// The kernel's ID for one boot of a machine. It is empty until a kubelet has reported one.
    BootId(Box<str>)
}

name! {
    /// The name of a `NodeRepair`.
    RepairId(Box<str>)
}

name! {
    /// The name of a `RepairRequest`.
    RequestName(Box<str>)
}
