//! The docs against what refers to them.

use std::fs;
use std::path::{Path, PathBuf};

use nodemend::model::Reason;
use regex::Regex;
use strum::IntoEnumIterator;

fn files(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn has_heading(page: &str, anchor: &str) -> bool {
    let anchor_of = |heading: &str| {
        heading.trim().to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    page.lines().any(|line| line.starts_with('#') && anchor_of(line.trim_start_matches('#')) == anchor)
}

#[test]
fn every_link_and_every_page_that_a_message_or_a_rule_names_exists() {
    let (link, named) =
        (Regex::new(r"\]\(([^):]+)\)").unwrap(), Regex::new(r"(docs/[a-z-]+\.md(?:#[a-z-]+)?)").unwrap());
    let top_pages = ["README.md", "CONTRIBUTING.md"].map(PathBuf::from);
    let all = ["docs", "src", "rules", "charts"].into_iter().flat_map(|dir| files(dir.as_ref())).chain(top_pages);
    let mut checked = 0;
    for (path, text) in all.filter_map(|path| fs::read_to_string(&path).ok().map(|text| (path, text))) {
        let is_page = path.extension().is_some_and(|kind| kind == "md");
        let (pattern, from) = if is_page { (&link, path.parent().unwrap()) } else { (&named, Path::new("")) };
        for found in pattern.captures_iter(&text) {
            let (file, anchor) = found[1].split_once('#').unwrap_or((&found[1], ""));
            let target = if file.is_empty() { path.clone() } else { from.join(file) };
            let exists =
                target.exists() && (anchor.is_empty() || has_heading(&fs::read_to_string(&target).unwrap(), anchor));
            assert!(exists, "{} refers to {}", path.display(), &found[1]);
            checked += 1;
        }
    }
    assert!(checked > 50, "only {checked} references were found");
}

#[test]
fn the_runbook_has_every_reason_and_every_alert_links_to_it() {
    let runbook = fs::read_to_string("docs/runbook.md").unwrap();
    for reason in Reason::iter() {
        assert!(runbook.contains(&format!("`{reason}`")), "{reason}");
    }
    let rules = fs::read_to_string("rules/nodemend.yaml").unwrap();
    assert_eq!(rules.matches("- alert: ").count(), rules.matches("runbook_url: docs/runbook.md#").count());
    // The webhook ignores alerts of this name, should a route send it any.
    assert_eq!(rules.matches("- alert: ").count(), rules.matches("- alert: Nodemend").count());
}
