//! Output that people read, kept in `tests/golden`.

use std::fs;

use super::process::repo_file;

pub fn assert_golden(name: &str, actual: &str) {
    let path = repo_file("tests/golden").join(name);
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        fs::write(&path, actual).unwrap();
    }
    let expected = fs::read_to_string(&path).unwrap_or_default();
    assert!(actual == expected, "{name} differs; if this is right, run the test with UPDATE_GOLDEN=1:\n{actual}");
}
