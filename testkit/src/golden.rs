//! Output that people read, kept as insta snapshots in `tests/golden`.
//!
//! To accept a change, run `cargo insta review`, or run the test again with `INSTA_UPDATE=always`.

use super::process::repo_file;

pub fn assert_golden(name: &str, actual: &str) {
    insta::with_settings!({
        snapshot_path => repo_file("tests/golden"),
        prepend_module_to_snapshot => false,
        omit_expression => true,
    }, {
        insta::assert_snapshot!(name, actual);
    });
}
