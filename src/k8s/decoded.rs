//! An object that may not fit its type. One such object must not keep the rest of its list from being read.

use std::borrow::Cow;

use kube::Resource;
use kube::core::ObjectMeta;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::model::text::clip;

#[derive(Clone, Debug)]
pub enum Decoded<K> {
    Whole(K),
    /// The metadata has only what names the object, and its version.
    Broken {
        metadata: Box<ObjectMeta>,
        error: String,
    },
}

impl<K> Decoded<K> {
    pub fn into_result(self) -> Result<K, String> {
        match self {
            Self::Whole(object) => Ok(object),
            Self::Broken { error, .. } => Err(error),
        }
    }
}

#[derive(Deserialize)]
struct Named {
    metadata: Identity,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    name: String,
    namespace: Option<String>,
    resource_version: String,
}

/// kube's `DeserializeGuard` does the same, but builds a tree of each object first, and most of a Node is never needed.
impl<'de, K: DeserializeOwned> Deserialize<'de> for Decoded<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        if let Ok(object) = serde_json::from_str(raw.get()) {
            return Ok(Self::Whole(object));
        }
        // Tracking the path is slow, so it is done only for an object that has failed.
        let again = serde_path_to_error::deserialize::<_, K>(&mut serde_json::Deserializer::from_str(raw.get()));
        let error = again.err().map(|error| error.to_string()).unwrap_or_default();
        // The position is in a text that nobody sees, and would change with each write.
        let error = clip(error.rsplit_once(" at line ").map_or(&error, |(cause, _)| cause), 300);
        let Identity { name, namespace, resource_version } =
            serde_json::from_str::<Named>(raw.get()).map_err(D::Error::custom)?.metadata;
        let (name, resource_version) = (Some(name), Some(resource_version));
        Ok(Self::Broken {
            metadata: Box::new(ObjectMeta { name, namespace, resource_version, ..Default::default() }),
            error,
        })
    }
}

impl<K: Resource> Resource for Decoded<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(of: &Self::DynamicType) -> Cow<'_, str> {
        K::kind(of)
    }

    fn group(of: &Self::DynamicType) -> Cow<'_, str> {
        K::group(of)
    }

    fn version(of: &Self::DynamicType) -> Cow<'_, str> {
        K::version(of)
    }

    fn plural(of: &Self::DynamicType) -> Cow<'_, str> {
        K::plural(of)
    }

    fn meta(&self) -> &ObjectMeta {
        match self {
            Self::Whole(object) => object.meta(),
            Self::Broken { metadata, .. } => metadata,
        }
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        match self {
            Self::Whole(object) => object.meta_mut(),
            Self::Broken { metadata, .. } => metadata,
        }
    }
}
