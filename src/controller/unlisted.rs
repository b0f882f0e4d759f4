//! The objects that a list has yet to show. Those that it never shows are gone.

use std::borrow::Borrow;

use crate::model::ids::quick_hash;
use crate::model::{Table, Version};

/// The versions from before the list. There may be tens of thousands, so a hash stands for each name. It is sorted by those.
#[derive(Default)]
pub struct Unlisted(Vec<(u64, Version)>);

/// No object has this version.
const SHOWN: Version = -1;

impl Unlisted {
    pub fn all_of<Name: Borrow<str>, T>(table: &Table<Name, T>) -> Self {
        let mut all: Vec<_> = table.iter().map(|(name, it)| (quick_hash::<&str>(name.borrow()), it.version)).collect();
        all.sort_unstable();
        Self(all)
    }

    pub fn tick_off(&mut self, name: &str) {
        if let Some(place) = self.place_of(name) {
            self.0[place].1 = SHOWN;
        }
    }

    /// `None` if the list has shown the object, or if it is newer than the list's start.
    pub fn version_of(&self, name: &str) -> Option<Version> {
        Some(self.0[self.place_of(name)?].1).filter(|version| *version != SHOWN)
    }

    fn place_of(&self, name: &str) -> Option<usize> {
        self.0.binary_search_by_key(&quick_hash(name), |(hash, _)| *hash).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Versioned;

    #[test]
    fn only_the_objects_that_were_there_and_have_not_been_shown_are_left() {
        let entry = |version: Version| (format!("n{version}"), Box::new(Versioned { version, value: () }));
        let mut unlisted = Unlisted::all_of(&Table::from_iter((1..=50).map(entry)));
        (3..=60).for_each(|number| unlisted.tick_off(&format!("n{number}")));
        let left: Vec<_> = (1..=70).filter_map(|number| unlisted.version_of(&format!("n{number}"))).collect();
        assert_eq!(left, [1, 2]);
    }
}
