//! Objects together with the version that a conditional write must name.

use std::collections::BTreeMap;

/// An object's `resourceVersion`. Those of one kind rise with time.
pub type Version = i64;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Versioned<T> {
    pub version: Version,
    pub value: T,
}

/// Objects of one kind, by name. They are boxed because a tree that is filled in order, as by a list, is half empty.
pub type Table<Name, T> = BTreeMap<Name, Box<Versioned<T>>>;
